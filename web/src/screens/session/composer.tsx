// The box in which a message is written, with its attachments and completions. What is in it is a draft.

import { ArrowUp, FileText, Paperclip, Square, X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useEffect, useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { dataUrl } from "@/content/body.tsx";
import { type Attachment, draft, draftFiles } from "@/store/drafts.ts";
import { NEW_SESSION } from "@/store/outbox.ts";
import { Button } from "@/ui/controls.tsx";
import { Choices, report } from "@/ui/dialogs.tsx";
import { isTouch } from "@/ui/hooks.ts";
import { useCompletion } from "./completion.ts";

const MAX_FILES = 20;
const MAX_FILE_BYTES = 30 << 20;

export type Written = { text: string; files: Attachment[]; isSteer: boolean };

type Props = {
  draftKey: string;
  cwd: string;
  placeholder: string;
  verb: string;
  chips?: ComponentChildren;
  takesFocus?: boolean;
  /** The box is emptied if this says that the message was taken. */
  onSend(written: Written): Promise<boolean>;
  /** It is given while the agent works, and a message can then steer. */
  onStop?(): unknown;
  /** The user's earlier messages, the latest first. */
  history?(): string[];
};

function read(file: File): Promise<Attachment> {
  return new Promise((resolve, reject) => {
    if (file.size > MAX_FILE_BYTES) throw new Error(`${file.name} is larger than ${MAX_FILE_BYTES >> 20} MB.`);
    const reader = new FileReader();
    reader.onload = () =>
      resolve({ name: file.name, type: file.type, data: String(reader.result).split(",")[1] ?? "" });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}

function Attachments({ files, remove }: { files: Attachment[]; remove(file: Attachment): void }) {
  return (
    <ul class="attachments" aria-label="Attachments">
      {files.map((file, at) => (
        <li key={at}>
          {file.type.startsWith("image/") ? <img src={dataUrl(file)} alt="" /> : <FileText />}
          <span class="clip">{file.name}</span>
          <Button class="quiet" icon={X} label={`Remove ${file.name}`} onPress={() => remove(file)} />
        </li>
      ))}
    </ul>
  );
}

export function Composer({ draftKey, cwd, placeholder, verb, chips, takesFocus, onSend, onStop, history }: Props) {
  const id = useId();
  const box = useRef<HTMLTextAreaElement>(null);
  const picker = useRef<HTMLInputElement>(null);
  const isSending = useRef(false);
  const text = draft(draftKey, "");
  const files = draftFiles(draftKey);
  const [caret, setCaret] = useState(0); // 0 also stands for completions that were dismissed
  const [active, setActive] = useState(0);
  const { start, choices } = useCompletion(text.value.slice(0, caret), cwd, { inSession: draftKey !== NEW_SESSION });
  const isEmpty = !text.value.trim() && !files.value.length;

  useEffect(() => void (takesFocus && !isTouch.value && box.current!.focus()), []);
  useLayoutEffect(() => {
    if (CSS.supports("field-sizing", "content")) return;
    box.current!.style.height = "auto";
    box.current!.style.height = `${box.current!.scrollHeight}px`;
  }, [text.value]);

  const attach = (added: Iterable<File>) =>
    report(async () => {
      for (const file of [...added]) {
        if (files.value.length >= MAX_FILES) throw new Error(`A message may have ${MAX_FILES} attachments.`);
        const attachment = await read(file);
        files.value = [...files.value, attachment];
      }
    });

  function takeFiles(event: Event, carried: DataTransfer | null) {
    if (!carried?.files.length || carried.types.includes("text/plain")) return;
    event.preventDefault();
    attach(carried.files);
  }

  async function send(isSteer: boolean) {
    const written = { text: text.value, files: files.value, isSteer };
    if (isSending.current || (!written.text.trim() && !written.files.length)) return;
    isSending.current = true;
    setCaret(0);
    try {
      if (!await onSend(written)) return;
      if (text.value.startsWith(written.text)) text.value = text.value.slice(written.text.length);
      files.value = files.value.filter((file) => !written.files.includes(file));
    } finally {
      isSending.current = false;
    }
  }

  function complete(value: string) {
    box.current!.setRangeText(value, start, caret, "end");
    text.value = box.current!.value;
    setCaret(0);
  }

  function onCompletionKey({ key }: KeyboardEvent): boolean {
    const chosen = choices[active] ?? choices[0];
    if (!chosen || (key === "Enter" && chosen.value.trim() === text.value.trim())) return false;
    if (key === "ArrowDown") setActive((active + 1) % choices.length);
    else if (key === "ArrowUp") setActive((active + choices.length - 1) % choices.length);
    else if (key === "Tab" || key === "Enter") complete(chosen.value);
    else if (key === "Escape") setCaret(0);
    else return false;
    return true;
  }

  /** It never replaces text that is not itself an earlier message. */
  function onHistoryKey({ key }: KeyboardEvent): boolean {
    const step = { ArrowUp: 1, ArrowDown: -1 }[key];
    if (!step || !history) return false;
    const earlier = [...new Set(["", ...history()])];
    const at = earlier.indexOf(text.value);
    const passed = step > 0
      ? text.value.slice(0, box.current!.selectionStart)
      : text.value.slice(box.current!.selectionEnd);
    const next = earlier[at + step];
    if (at < 0 || next === undefined || passed.includes("\n")) return false;
    text.value = next;
    return true;
  }

  /** Enter sends, except on a touch screen, where it is the only way to a new line. */
  function onSendKey({ key, shiftKey, ctrlKey, metaKey }: KeyboardEvent): boolean {
    const isForced = ctrlKey || metaKey;
    if (key !== "Enter" || (!isForced && (shiftKey || isTouch.value))) return false;
    report(() => send(isForced && !!onStop));
    return true;
  }

  return (
    <div
      class="composer"
      onDragOver={(event) => event.preventDefault()}
      onDrop={(event) => takeFiles(event, event.dataTransfer)}
    >
      {choices.length > 0 && (
        <Choices
          id={id}
          label="Completions"
          choices={choices}
          active={active}
          onPick={complete}
        />
      )}
      {files.value.length > 0 && (
        <Attachments
          files={files.value}
          remove={(gone) => files.value = files.value.filter((file) => file !== gone)}
        />
      )}
      <textarea
        ref={box}
        rows={1}
        aria-label="Message"
        aria-autocomplete="list"
        aria-controls={choices.length ? id : undefined}
        aria-activedescendant={choices[active] ? `${id}-${active}` : undefined}
        data-key="i"
        placeholder={placeholder}
        value={text.value}
        onInput={({ currentTarget }) => {
          text.value = currentTarget.value;
          setCaret(currentTarget.selectionStart);
          setActive(0);
        }}
        onClick={() => setCaret(0)}
        onPaste={(event) => takeFiles(event, event.clipboardData)}
        onKeyDown={(event) => {
          if (!event.isComposing && (onCompletionKey(event) || onHistoryKey(event) || onSendKey(event))) {
            event
              .preventDefault();
          }
        }}
      />
      <div class="tools">
        <Button class="quiet" icon={Paperclip} label="Attach files" onPress={() => picker.current!.click()} />
        <input
          ref={picker}
          type="file"
          multiple
          hidden
          onChange={({ currentTarget }) => {
            attach(currentTarget.files ?? []);
            currentTarget.value = "";
          }}
        />
        <div class="chips">{chips}</div>
        {onStop && !isEmpty && <Button onPress={() => send(true)}>Steer</Button>}
        {onStop && <Button class="round stop" icon={Square} label="Stop" onPress={onStop} />}
        {!(onStop && isEmpty) && (
          <Button
            class="primary round"
            icon={ArrowUp}
            label={verb}
            disabled={isEmpty}
            onPress={() => send(false)}
          />
        )}
      </div>
    </div>
  );
}
