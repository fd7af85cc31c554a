// Comments on lines. The host keeps them until they are sent to the agent, all in one message.

import { Pencil, Send, Trash2 } from "lucide-preact";
import { useEffect, useRef } from "preact/hooks";
import { call, type Input } from "@/host/connection.ts";
import type { ReviewComment } from "@/protocol.ts";
import { draft } from "@/store/drafts.ts";
import { go, linkWithin } from "@/store/route.ts";
import { Button, Form, TextField } from "@/ui/controls.tsx";
import { showDialog } from "@/ui/dialogs.tsx";
import { count } from "@/ui/format.ts";

/** A comment that is being written. A file can have many. */
export type Writing = Omit<Input<"review.comment">, "sessionId" | "commandId">;

export const writingsOf = (sessionId: string) => draft<Writing[]>(`${sessionId}.comments`, []);

type Spot = { line?: number | null; endLine?: number | null; side?: string };

export const lastLineOf = ({ line, endLine }: Spot) => endLine ?? line;

const linesOf = ({ line, endLine }: Spot) =>
  !line ? "The file" : endLine && endLine > line ? `Lines ${line} to ${endLine}` : `Line ${line}`;

export function CommentEditor({ sessionId, writing }: { sessionId: string; writing: Writing }) {
  const writings = writingsOf(sessionId);
  const box = useRef<HTMLDivElement>(null);
  const drop = () => writings.value = writings.value.filter((other) => other !== writing);
  useEffect(() => {
    if (writing.text) return;
    box.current!.querySelector("textarea")!.focus({ preventScroll: true });
    box.current!.scrollIntoView({ block: "nearest" });
  }, []);
  return (
    <div
      ref={box}
      class="comment"
      onKeyDown={(event) =>
        event.key === "Enter" && (event.ctrlKey || event.metaKey) &&
        box.current!.querySelector("form")!.requestSubmit()}
    >
      <Form onSubmit={() => call("review.comment", { ...writing, sessionId }).then(drop)}>
        <TextField
          label={`Comment on ${linesOf(writing).toLowerCase()}`}
          rows={2}
          required
          value={writing.text}
          onInput={(text) =>
            writings.value = writings.value.map((other) => other === writing ? { ...writing, text } : other)}
        />
        <div class="actions end">
          <Button onPress={drop}>Cancel</Button>
          <button type="submit" class="primary">Save</button>
        </div>
      </Form>
    </div>
  );
}

export function Comment(
  { sessionId, comment, mayEdit }: { sessionId: string; comment: ReviewComment; mayEdit: boolean },
) {
  const writings = writingsOf(sessionId);
  const { id: commentId, path, text, line, endLine, turnId } = comment;
  const side = comment.side === "old" ? "old" : "new";
  const edit = () => writings.value = [...writings.value, { commentId, path, text, line, endLine, side, turnId }];
  if (writings.value.some((writing) => writing.commentId === commentId)) return null;
  return (
    <div class="comment saved">
      <p>
        <small>{linesOf(comment)}</small>
        {text}
      </p>
      {mayEdit && <Button class="quiet" icon={Pencil} label="Edit the comment" onPress={edit} />}
      {mayEdit && (
        <Button
          class="quiet"
          icon={Trash2}
          label="Delete the comment"
          onPress={() => call("review.removeComment", { sessionId, commentId })}
        />
      )}
    </div>
  );
}

type SendProps = { sessionId: string; comments: readonly ReviewComment[] };

function SendForm({ sessionId, comments, close }: SendProps & { close(): void }) {
  const note = draft(`${sessionId}.review`, "");
  async function send() {
    await call("review.send", { sessionId, text: note.value });
    note.value = "";
    close();
    go(linkWithin(sessionId, { id: sessionId }));
  }
  return (
    <Form onSubmit={send}>
      <ul class="fates" tabindex={0}>
        {comments.map(({ id, path, line, text }) => (
          <li key={id}>
            <code>{path}{line && `:${line}`}</code> {text}
          </li>
        ))}
      </ul>
      <TextField label="Anything to add" rows={2} value={note.value} onInput={(text) => note.value = text} />
      <div class="actions end">
        <button type="submit" class="primary">Send to the agent</button>
      </div>
    </Form>
  );
}

export function SendComments(props: SendProps) {
  const title = `Send ${count(props.comments.length, "comment")}`;
  return (
    <Button
      class="primary"
      icon={Send}
      onPress={() => showDialog(title, (close) => <SendForm {...props} close={close} />)}
    >
      {title}
    </Button>
  );
}
