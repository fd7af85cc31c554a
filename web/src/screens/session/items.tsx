// How each kind of item in the transcript is drawn.

import {
  Bot,
  Brain,
  ChevronRight,
  FileText,
  Globe,
  Info,
  ListChecks,
  type LucideIcon,
  Pencil,
  RotateCcw,
  Search,
  SquareTerminal,
  Trash2,
  Undo2,
  Wrench,
} from "lucide-preact";
import type { ComponentChildren } from "preact";
import { memo } from "preact/compat";
import { useMemo, useState } from "preact/hooks";
import { Body, Output, Pictures } from "@/content/body.tsx";
import { CodeBlock } from "@/content/code.tsx";
import { Markdown } from "@/content/markdown.tsx";
import { countChanges, Counts, Patch } from "@/content/patch.tsx";
import { call } from "@/host/connection.ts";
import { mayDrive } from "@/host/gateway.ts";
import type { CallItem, Item, MessageItem, NoticeItem, PromptItem, ReplyItem, TurnEndItem } from "@/protocol.ts";
import { linkWithin } from "@/store/route.ts";
import { isLive, type SessionView, type Slot } from "@/store/view.ts";
import { Button, CopyButton, Prose } from "@/ui/controls.tsx";
import { duration, moment, printable } from "@/ui/format.ts";
import { Mark } from "@/ui/marks.tsx";
import { verbOf } from "./activity.tsx";
import { useJobText } from "./job.ts";
import { rewind, undoLastTurn } from "./rewind.tsx";

const SHOWN_DIFF_LINES = 14;
const SHOWN_MESSAGE_CHARACTERS = 1500;
const ICONS: Partial<Record<CallItem["kind"], LucideIcon>> = {
  read: FileText,
  edit: Pencil,
  delete: Trash2,
  search: Search,
  execute: SquareTerminal,
  think: ListChecks,
  fetch: Globe,
};
const ENDINGS: Record<string, string> = {
  error: "Failed",
  denied: "Denied",
  cancelled: "Stopped",
  unknown: "Outcome unknown",
};

type Props<Kind> = { item: Kind; view: SessionView };

const mayRewrite = ({ status: { value: status } }: SessionView) =>
  !!status && !status.isWorking && mayDrive(status.settings.mode);

/** A line that opens. Until the reader opens or closes it, it follows `isOpen`. Its body is drawn only while open. */
function Fold(
  { heading, isOpen = false, children }: {
    heading: ComponentChildren;
    isOpen?: boolean;
    children(): ComponentChildren;
  },
) {
  const [chosen, setChosen] = useState<boolean>();
  const isShown = chosen ?? isOpen;
  return (
    <div class="fold">
      <button type="button" aria-expanded={isShown} onClick={() => setChosen(!isShown)}>
        {heading}
        <ChevronRight class="arrow" />
      </button>
      {isShown && <div class="folded">{children()}</div>}
    </div>
  );
}

function Message({ item, view }: Props<MessageItem>) {
  const [isWhole, setWhole] = useState(item.text.length < 2 * SHOWN_MESSAGE_CHARACTERS);
  if (item.isNews) {
    const heading = (
      <>
        <Bot />
        <b>{item.sender}</b>
        <span class="clip">{item.text.slice(0, 200)}</span>
      </>
    );
    return <Fold heading={heading}>{() => <pre>{item.text}</pre>}</Fold>;
  }
  return (
    <div class="from-user">
      {(item.sender || item.isSteer) && <small>{item.sender || "Steered"}</small>}
      <div class="message">
        <Pictures sessionId={view.id} images={item.images} />
        {item.files.map((file, at) => (
          <span key={at} class="tag attached">
            <FileText />
            {file.name}
          </span>
        ))}
        {isWhole ? item.text : `${item.text.slice(0, SHOWN_MESSAGE_CHARACTERS)}…`}
        {!isWhole && <Button class="more" onPress={() => setWhole(true)}>Show all</Button>}
      </div>
      <div class="item-actions">
        <CopyButton text={item.text} label="Copy message" />
        {!item.isSteer && !item.sender && <EditButton item={item} view={view} />}
      </div>
    </div>
  );
}

function EditButton({ item, view }: Props<MessageItem>) {
  return mayRewrite(view)
    ? <Button class="quiet" icon={Pencil} label="Edit and resend" onPress={() => rewind(view.id, item.turnId!)} />
    : null;
}

function Reply({ item }: Props<ReplyItem>) {
  const isThinking = item.isLive && !item.text;
  const heading = (
    <>
      <Brain />
      <b>{isThinking ? "Thinking" : "Thought"}</b>
      <span class="clip">{isThinking && item.reasoning.trim().split("\n").at(-1)}</span>
    </>
  );
  return (
    <>
      {item.reasoning && (
        <Fold heading={heading}>
          {() => (
            <div class="reasoning">
              <Markdown text={item.reasoning} />
            </div>
          )}
        </Fold>
      )}
      {item.text && (
        <div class="reply">
          <Markdown text={item.text} />
        </div>
      )}
    </>
  );
}

function JobOutput({ item, view }: Props<CallItem>) {
  const text = useJobText(view.id, item.jobId!);
  return (
    <>
      {text && <Output text={text} />}
      <a class="button more" href={linkWithin(view.id, { id: view.id, tab: "job", target: item.jobId! })}>
        Open its terminal
      </a>
    </>
  );
}

function CallBody({ item, view }: Props<CallItem>) {
  const hasMoreCommand = item.command && item.command !== item.title;
  const hasArguments = item.arguments && !item.command && !item.diff && item.kind === "other";
  if (item.jobId && isLive(item)) return <JobOutput item={item} view={view} />;
  return (
    <>
      {hasMoreCommand && <pre class="command">{printable(item.command)}</pre>}
      {hasArguments && <CodeBlock text={JSON.stringify(item.arguments, null, 2)} language="json" />}
      {item.diff && <Patch text={item.diff} limit={SHOWN_DIFF_LINES} />}
      {item.output.trim() && !(item.diff && item.status === "ok") && <Output text={item.output} />}
      <Pictures sessionId={view.id} images={item.images} />
    </>
  );
}

function Call({ item, view }: Props<CallItem>) {
  const Icon = ICONS[item.kind] ?? Wrench;
  const ending = ENDINGS[item.status];
  const changes = useMemo(() => item.diff && countChanges(item.diff), [item.diff]);
  const heading = (
    <>
      {item.status === "running" ? <Mark state="active" label="Running" /> : <Icon />}
      <b>{verbOf(item)}</b>
      <span class={`clip ${item.kind === "other" || item.kind === "think" ? "" : "mono"}`} title={item.title}>
        {printable(item.title)}
      </span>
      {changes && <Counts {...changes} />}
      {ending
        ? <span class="pill" data-tone={item.status === "error" ? "bad" : "warning"}>{ending}</span>
        : item.summary && <small>{item.summary}</small>}
    </>
  );
  const isWorthSeeing = item.status === "error" || item.status === "unknown" ||
    (!item.isQuiet && !ending && ["execute", "edit"].includes(item.kind));
  return <Fold heading={heading} isOpen={isWorthSeeing}>{() => <CallBody item={item} view={view} />}</Fold>;
}

function Notice({ item }: Props<NoticeItem>) {
  return (
    <div class="notice" data-tone={item.tone}>
      <Info />
      <div class="stack">
        <p>
          <Prose text={item.text} />
          {item.until && ` Until ${moment(item.until)}.`}
        </p>
        {item.detail && <Body text={item.detail} format={item.format} />}
      </div>
    </div>
  );
}

/** An open one is drawn above the message box. Of the settled ones, only a plan has more to say than its call. */
function SettledPrompt({ item }: Props<PromptItem>) {
  if (item.status === "open" || item.interaction.kind !== "plan") return null;
  const heading = (
    <>
      <ListChecks />
      <b>{item.status === "allowed" ? "Accepted plan" : "Plan, not accepted"}</b>
    </>
  );
  return (
    <Fold heading={heading}>
      {() => (
        <div class="reasoning">
          <Markdown text={item.body} />
        </div>
      )}
    </Fold>
  );
}

function TurnEnd({ item, view }: Props<TurnEndItem>) {
  const transcript = view.transcript.value;
  const isLast = transcript.findLast((slot) => slot.item.peek().type === "turn_end")?.id === item.id &&
    mayRewrite(view);
  const replies = transcript.filter((slot) => slot.turnId === item.turnId).map((slot) => slot.item.peek());
  const answer = replies.filter((each) => each.type === "reply").at(-1)?.text;
  return (
    <>
      {item.text && (
        <div class="notice" data-tone={item.tone}>
          <Mark state={item.outcome === "failed" ? "failed" : "stopped"} />
          <p>
            <Prose text={item.text} />
          </p>
          {isLast && view.status.value?.canRetry && (
            <Button
              icon={RotateCcw}
              onPress={() => call("turn.retry", { sessionId: view.id })}
            >
              Retry
            </Button>
          )}
        </div>
      )}
      <div class="turn-end">
        {answer && <CopyButton text={answer} label="Copy answer" />}
        {isLast && <Button class="quiet" icon={Undo2} label="Undo this turn" onPress={() => undoLastTurn(view.id)} />}
        <small title={moment(item.at)}>{item.seconds >= 1 && `Worked for ${duration(item.seconds)}`}</small>
      </div>
    </>
  );
}

function drawn(item: Item, view: SessionView): ComponentChildren {
  switch (item.type) {
    case "message":
      return !item.isMinor && <Message item={item} view={view} />;
    case "reply":
      return <Reply item={item} view={view} />;
    case "call":
      return <Call item={item} view={view} />;
    case "notice":
      return (!item.isMinor || item.topic === "goal") && <Notice item={item} view={view} />;
    case "prompt":
      return <SettledPrompt item={item} view={view} />;
    case "turn_end":
      return <TurnEnd item={item} view={view} />;
    default:
      return null;
  }
}

export const TranscriptItem = memo(({ slot, view, isMatch }: { slot: Slot; view: SessionView; isMatch: boolean }) => (
  <div class={`item ${isMatch ? "match" : ""}`} data-id={slot.id}>{drawn(slot.item.value, view)}</div>
));
