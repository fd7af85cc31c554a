// The messages that the agent has yet to get: those in this device's outbox, and those in the host's queue.

import { Clock, CornerDownRight, X } from "lucide-preact";
import { fetchImage } from "@/content/body.tsx";
import { call, connection } from "@/host/connection.ts";
import type { AttachedFile, Message, MessageItem } from "@/protocol.ts";
import { type Attachment, giveBack } from "@/store/drafts.ts";
import { type Entry, NEW_SESSION, outbox, takeBack, tryAgain } from "@/store/outbox.ts";
import { go, route } from "@/store/route.ts";
import type { SessionView } from "@/store/view.ts";
import { Button, Prose } from "@/ui/controls.tsx";
import { count } from "@/ui/format.ts";

const PREVIEW_CHARACTERS = 300;

const preview = (text: string, files: number) =>
  [text.slice(0, PREVIEW_CHARACTERS), files && `(${count(files, "attachment")})`].filter(Boolean).join(" ");

function OutboxRow({ entry }: { entry: Entry }) {
  const isOnItsWay = entry.state === "sending" && connection.value === "online";
  async function edit() {
    await takeBack(entry.id);
    if (entry.to === NEW_SESSION && route.value.parts[0] !== "new") go("#/new");
  }
  return (
    <li data-tone={entry.state === "refused" ? "bad" : undefined} class={isOnItsWay ? "brief" : ""}>
      <Clock />
      <b>{entry.state === "refused" ? "Not sent" : entry.state === "sending" ? "Sending" : "Waiting to send"}</b>
      <span class="clip">{preview(entry.text, entry.files.length)}</span>
      {entry.state === "refused" && <Button onPress={() => tryAgain(entry.id)}>Try again</Button>}
      {entry.state !== "sending" && <Button class="quiet" icon={X} label="Cancel, and edit it" onPress={edit} />}
      {entry.state === "refused" && (
        <p role="alert">
          <Prose text={entry.problem ?? ""} />
        </p>
      )}
    </li>
  );
}

/** With no session, it lists the whole outbox. */
export function Unsent({ sessionId }: { sessionId?: string }) {
  const entries = outbox.value.filter((entry) => !sessionId || entry.to === sessionId);
  if (!entries.length) return null;
  return <ul class="queue" aria-label="Outbox">{entries.map((entry) => <OutboxRow key={entry.id} entry={entry} />)}
  </ul>;
}

function asAttachment({ name, text }: AttachedFile): Attachment {
  const bytes = Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte));
  return { name, type: "text/plain", data: btoa(bytes.join("")) };
}

/** A withdrawn message has its attached files at the end of its text. Each states its length in code points. */
export function withFilesApart({ text, images }: Message): Pick<MessageItem, "text" | "images" | "files"> {
  const opening = /\n\n<attachment name="([^"\n]+)" characters="(\d+)">\n/;
  const closing = "\n</attachment>";
  const start = text.search(opening);
  const files: AttachedFile[] = [];
  let rest = start < 0 ? "" : text.slice(start);
  while (rest) {
    const found = opening.exec(rest);
    const body = found?.index === 0 ? [...rest.slice(found[0].length)].slice(0, Number(found[2])).join("") : "";
    if (!found || !rest.startsWith(found[0] + body + closing)) return { text, images, files: [] };
    files.push({ name: found[1]!, text: body });
    rest = rest.slice((found[0] + body + closing).length);
  }
  return { text: start < 0 ? text : text.slice(0, start), images, files };
}

export async function returnToBox(
  sessionId: string,
  messages: readonly Pick<MessageItem, "text" | "images" | "files">[],
): Promise<void> {
  giveBack(sessionId, messages.map((message) => message.text).filter(Boolean).join("\n\n"));
  giveBack(sessionId, "", messages.flatMap((message) => message.files).map(asAttachment));
  const images = messages.flatMap((message) => message.images);
  giveBack(sessionId, "", await Promise.all(images.map((image) => fetchImage(sessionId, image))));
}

export function Queue({ view, mayWithdraw }: { view: SessionView; mayWithdraw: boolean }) {
  const sessionId = view.id;
  async function withdraw({ messageId }: MessageItem) {
    const { queue } = await call("session.query", { sessionId }); // the view has only the start of a long text
    await call("message.withdraw", { sessionId, messageId });
    await returnToBox(sessionId, queue.filter((message) => message.id === messageId).map(withFilesApart));
  }
  if (!view.queue.value.length) return null;
  return (
    <ul class="queue" aria-label="Queue">
      {view.queue.value.map((message) => (
        <li key={message.id}>
          <CornerDownRight />
          <b>{message.isSteer ? "Steer" : "Queued"}</b>
          <span class="clip">{preview(message.text, message.images.length + message.files.length)}</span>
          {mayWithdraw && <Button class="quiet" icon={X} label="Withdraw" onPress={() => withdraw(message)} />}
        </li>
      ))}
    </ul>
  );
}
