// The other things that an item can hold: text in a format that the host names, a command's output, and pictures.

import { useState } from "preact/hooks";
import { call } from "@/host/connection.ts";
import type { Image, NoticeItem } from "@/protocol.ts";
import type { Attachment } from "@/store/drafts.ts";
import { Button } from "@/ui/controls.tsx";
import { showDialog } from "@/ui/dialogs.tsx";
import { count, plainOutput, printable } from "@/ui/format.ts";
import { useQuery } from "@/ui/hooks.ts";
import { Markdown } from "./markdown.tsx";
import { Patch } from "./patch.tsx";

const SHOWN_OUTPUT_LINES = 8;

export function Body({ text, format }: { text: string; format: NoticeItem["format"] }) {
  if (format === "markdown") return <Markdown text={text} />;
  if (format === "diff") return <Patch text={text} />;
  return <pre class={format}>{printable(text)}</pre>;
}

/** It shows the end, where a command says how it went. */
export function Output({ text }: { text: string }) {
  const [isWhole, setWhole] = useState(false);
  const lines = plainOutput(text).trimEnd().split("\n");
  const hidden = isWhole || lines.length <= SHOWN_OUTPUT_LINES + 1 ? 0 : lines.length - SHOWN_OUTPUT_LINES;
  return (
    <div class="output">
      {hidden > 0 && <Button class="more" onPress={() => setWhole(true)}>Show {count(hidden, "earlier line")}</Button>}
      <pre>{lines.slice(hidden).join("\n")}</pre>
    </div>
  );
}

export async function fetchImage(sessionId: string, { blob, mediaType }: Image): Promise<Attachment> {
  const { data } = await call("blob.query", { sessionId, blob });
  return { name: mediaType.replace("/", "."), type: mediaType, data };
}

export const dataUrl = ({ type, data }: Attachment) => `data:${type};base64,${data}`;

function Picture({ sessionId, image }: { sessionId: string; image: Image }) {
  const { value, problem } = useQuery(() => fetchImage(sessionId, image), [image.blob]);
  if (!value) return <span class="picture">{problem ? "Not available" : ""}</span>;
  const enlarge = () =>
    showDialog("Image", () => <img src={dataUrl(value)} alt="The image at full size" />, { kind: "large" });
  return (
    <Button class="picture" label="Enlarge the image" onPress={enlarge}>
      <img src={dataUrl(value)} alt="" />
    </Button>
  );
}

export function Pictures({ sessionId, images }: { sessionId: string; images: readonly Image[] }) {
  if (!images.length) return null;
  return (
    <div class="pictures">{images.map((image, at) => <Picture key={at} sessionId={sessionId} image={image} />)}</div>
  );
}
