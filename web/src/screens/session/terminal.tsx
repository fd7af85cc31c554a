// A job's live terminal. Keys go to the job as they are typed.

import type { Terminal } from "@xterm/headless";
import { ArrowLeft, Square } from "lucide-preact";
import type { ComponentChild } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { call } from "@/host/connection.ts";
import { mayDrive } from "@/host/gateway.ts";
import type { Job } from "@/protocol.ts";
import { go, linkWithin } from "@/store/route.ts";
import type { SessionView } from "@/store/view.ts";
import { Button, Loaded, Problem } from "@/ui/controls.tsx";
import { report } from "@/ui/dialogs.tsx";
import { useQuery } from "@/ui/hooks.ts";
import { Pill } from "@/ui/marks.tsx";
import { followJob } from "./job.ts";
import { Ports } from "./ports.tsx";

const DRAW_MS = 40;
const NEAR_END_PIXELS = 30;
const KEYS: Record<string, string> = {
  Enter: "\r",
  Backspace: "\x7f",
  Tab: "\t",
  Escape: "\x1b",
  Delete: "\x1b[3~",
  PageUp: "\x1b[5~",
  PageDown: "\x1b[6~",
};
const CURSOR_KEYS: Record<string, string> = {
  ArrowUp: "A",
  ArrowDown: "B",
  ArrowRight: "C",
  ArrowLeft: "D",
  Home: "H",
  End: "F",
};
const KEY_BUTTONS = { "Esc": "Escape", "Tab": "Tab", "↑": "ArrowUp", "↓": "ArrowDown" };

type Emulator = typeof import("./emulator.tsx");
type Props = { view: SessionView; job: Job };

function sequenceFor(key: string, terminal: Terminal): string | undefined {
  const letter = CURSOR_KEYS[key];
  return letter ? `\x1b${terminal.modes.applicationCursorKeysMode ? "O" : "["}${letter}` : KEYS[key];
}

function Keys({ view, job, terminal }: Props & { terminal: Terminal }) {
  const typing = useRef(Promise.resolve()); // one write at a time keeps the keys in order
  const type = (input: string) =>
    typing.current = typing.current.then(() =>
      report(() => call("job.write", { sessionId: view.id, jobId: job.id, input }))
    );

  /** Shift+Tab is left to the browser, as the way out. A job with no terminal is sent whole lines. */
  function onKeyDown(event: KeyboardEvent) {
    const field = event.currentTarget as HTMLInputElement;
    const isControl = event.ctrlKey && /^[a-uw-z]$/.test(event.key);
    const pressed = isControl ? String.fromCharCode(event.key.charCodeAt(0) & 31) : sequenceFor(event.key, terminal);
    const input = job.isPty ? pressed : event.key === "Enter" ? `${field.value}\n` : undefined;
    if (!input || event.isComposing || (event.shiftKey && event.key === "Tab")) return;
    event.preventDefault();
    field.value = "";
    type(input);
  }

  function onText(event: Event) {
    const field = event.currentTarget as HTMLInputElement;
    if (!job.isPty || !field.value || (event as InputEvent).isComposing) return;
    type(field.value);
    field.value = "";
  }

  return (
    <div class="actions keys">
      <input
        class="code"
        aria-label="Type into the job"
        placeholder={job.isPty ? "Type here, and leave with Shift+Tab" : "Type a line for its input"}
        autocapitalize="off"
        autocomplete="off"
        spellcheck={false}
        data-key="i"
        onKeyDown={onKeyDown}
        onInput={onText}
        onCompositionEnd={onText}
      />
      {job.isPty && Object.entries(KEY_BUTTONS).map(([label, key]) => (
        <Button
          key={key}
          onPress={() => type(sequenceFor(key, terminal)!)}
        >
          {label}
        </Button>
      ))}
      {job.isPty && <Button onPress={() => type("\x03")}>Ctrl-C</Button>}
    </div>
  );
}

function Screen({ view, job, emulator }: Props & { emulator: Emulator }) {
  const [terminal] = useState(emulator.newTerminal);
  const [lines, setLines] = useState<ComponentChild[]>([]);
  const [problem, setProblem] = useState<unknown>();
  const screen = useRef<HTMLDivElement>(null);
  const isAtEnd = useRef(true);
  const isRunning = job.status === "running";
  const drives = isRunning && mayDrive(view.status.value?.settings.mode);

  useEffect(() => {
    let timer: ReturnType<typeof setTimeout> | undefined;
    const draw = () => {
      timer = undefined;
      setLines(emulator.drawScreen(terminal, { showsCursor: job.isPty && isRunning }));
    };
    terminal.options.convertEol = !job.isPty || !isRunning;
    return followJob(view.id, job.id, {
      restart({ columns, rows }) {
        terminal.write("\x1bc"); // unlike `reset`, this waits for what was written before
        terminal.resize(columns, rows);
      },
      write: (bytes) => terminal.write(bytes, () => timer ??= setTimeout(draw, DRAW_MS)),
      fail: setProblem,
    });
  }, [job.id, isRunning]);
  useLayoutEffect(() => void (isAtEnd.current && screen.current!.scrollTo({ top: screen.current!.scrollHeight })), [
    lines,
  ]);

  return (
    <>
      {!!problem && <Problem error={problem} />}
      <div
        ref={screen}
        class="terminal"
        role="group"
        aria-label="Output"
        tabindex={0}
        onScroll={({ currentTarget: box }) =>
          isAtEnd.current = box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_END_PIXELS}
        onClick={() => getSelection()?.isCollapsed && screen.current!.parentElement!.querySelector("input")?.focus()}
      >
        {lines}
      </div>
      {drives && <Keys view={view} job={job} terminal={terminal} />}
    </>
  );
}

export function JobTab({ view, jobId }: { view: SessionView; jobId: string }) {
  const sessionId = view.id;
  const load = () => Promise.all([call("job.query", { sessionId, jobId }), import("./emulator.tsx")]);
  const loaded = useQuery(load, [jobId], view.panels.value);
  return (
    <div class="job">
      <Loaded query={loaded}>
        {([{ job }, emulator]) => {
          const isRunning = job.status === "running";
          const state = isRunning
            ? "active"
            : job.exitStatus === 0
            ? "done"
            : job.status === "stopped"
            ? "stopped"
            : "failed";
          return (
            <>
              <div class="actions">
                <Button
                  class="quiet"
                  icon={ArrowLeft}
                  label="Back to the work"
                  onPress={() => go(linkWithin(sessionId, { id: sessionId, tab: "work" }))}
                />
                <code class="clip grow">{job.command}</code>
                {isRunning && <Ports sessionId={sessionId} jobId={jobId} />}
                <Pill state={state}>{job.status === "exited" ? `exited with ${job.exitStatus}` : job.status}</Pill>
                {isRunning && mayDrive(view.status.value?.settings.mode) && (
                  <Button
                    icon={Square}
                    onPress={() => call("job.stop", { sessionId, jobId })}
                  >
                    Stop the job
                  </Button>
                )}
              </div>
              <Screen view={view} job={job} emulator={emulator} />
            </>
          );
        }}
      </Loaded>
    </div>
  );
}
