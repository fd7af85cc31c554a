// One file's diff, in one column or two. Its lines are fetched when it comes near the screen.

import { ChevronRight, MessageSquarePlus, Undo2 } from "lucide-preact";
import type { ComponentChild } from "preact";
import { memo } from "preact/compat";
import { useEffect, useRef, useState } from "preact/hooks";
import { languageOf, useHighlighted } from "@/content/code.tsx";
import { Counts, SIGNS } from "@/content/patch.tsx";
import { call } from "@/host/connection.ts";
import { isOwner } from "@/host/gateway.ts";
import type { ChangedFile, DiffLine, Hunk, ReviewComment } from "@/protocol.ts";
import { viewOf } from "@/store/view.ts";
import { Button, CopyButton, Loaded } from "@/ui/controls.tsx";
import { confirm, toast } from "@/ui/dialogs.tsx";
import { capitalized, count, printable } from "@/ui/format.ts";
import { isTouch, useQuery } from "@/ui/hooks.ts";
import { Comment, CommentEditor, lastLineOf, writingsOf } from "./comments.tsx";

const LINES_AT_A_TIME = 600;
const LINE_PIXELS = 20;
const MOST_ESTIMATED_LINES = 40;
const TONES: Record<string, string> = { new: "good", deleted: "bad", renamed: "active" };

export type FileProps = {
  sessionId: string;
  turnId?: string;
  file: ChangedFile;
  comments: readonly ReviewComment[];
  isSplit: boolean;
  mayComment: boolean;
  mayRevert: boolean;
};
type Side = "old" | "new";
type Cell = { line: DiffLine; side: Side; code: ComponentChild[] };

const kindOf = (line: DiffLine) => !line.old ? "added" : !line.new ? "removed" : "same";

/** Each row's cells. In two columns, a run of removed lines faces the added lines that follow it. */
function rowsOf(cells: Cell[], { isSplit }: { isSplit: boolean }): (Cell | undefined)[][] {
  if (!isSplit) return cells.map((cell) => [cell]);
  const rows: (Cell | undefined)[][] = [];
  let unmatched = 0; // the first row whose right side is free
  for (const cell of cells) {
    const kind = kindOf(cell.line);
    if (kind === "removed") rows.push([cell, undefined]);
    else if (kind === "same") unmatched = rows.push([{ ...cell, side: "old" }, cell]);
    else if (unmatched < rows.length) rows[unmatched++]![1] = cell;
    else unmatched = rows.push([undefined, cell]);
  }
  return rows;
}

async function revert({ sessionId, turnId, file: { path, version } }: FileProps, hunkId?: string): Promise<void> {
  const about = `The change to ${path} is taken out of the workspace. What it replaces goes to the trash.`;
  if (!await confirm(hunkId ? "Revert this hunk?" : "Revert this file?", about, "Revert")) return;
  const { trashIds } = await call("review.revert", { sessionId, turnId, path, version, hunkId });
  const refresh = () => viewOf(sessionId).filesRevision.value++;
  const restore = async () => {
    for (const id of trashIds) await call("trash.restore", { id });
    refresh();
  };
  refresh();
  toast("Reverted.", "info", isOwner() && trashIds.length ? { label: "Restore", run: restore } : undefined);
}

/** Shift stretches the file's last begun comment to this line. So does a tap, while that comment has no text. */
function beginComment(
  { sessionId, turnId, file: { path } }: FileProps,
  side: Side,
  line?: number,
  hasShift = false,
): void {
  const writings = writingsOf(sessionId);
  const own = writings.value.filter((writing) =>
    writing.path === path && writing.side === side && writing.turnId === turnId
  );
  const last = own.at(-1);
  if (line && last?.line && (hasShift || (isTouch.value && !last.text))) {
    const range = { line: Math.min(last.line, line), endLine: Math.max(lastLineOf(last)!, line) };
    writings.value = writings.value.map((writing) => writing === last ? { ...last, ...range } : writing);
  } else if (!own.some((writing) => writing.line === line)) {
    writings.value = [...writings.value, { path, turnId, side, line, text: "" }];
  }
}

type Spot = { side?: string; line?: number | null; endLine?: number | null; turnId?: string | null };

/** The comments, saved or being written, that `isHere` picks. */
function notesAt(props: FileProps, isHere: (spot: Spot) => boolean): ComponentChild[] {
  const { sessionId, file, comments, mayComment } = props;
  const writings = writingsOf(sessionId).value.filter((writing) => writing.path === file.path && isHere(writing));
  return [
    ...comments.filter(isHere).map((comment) => (
      <Comment key={comment.id} sessionId={sessionId} comment={comment} mayEdit={mayComment} />
    )),
    ...writings.map((writing) => (
      <CommentEditor key={`${writing.side} ${writing.line}`} sessionId={sessionId} writing={writing} />
    )),
  ];
}

const isAt = (spot: Spot, line: DiffLine, turnId?: string) =>
  !!spot.line && (spot.turnId ?? undefined) === turnId &&
  lastLineOf(spot) === line[spot.side === "old" ? "old" : "new"];

function LineCell({ cell, props, hasButton }: { cell?: Cell; props: FileProps; hasButton: boolean }) {
  if (!cell) return <div class="line blank" />;
  const { line, side, code } = cell;
  const kind = kindOf(line);
  const number = line[side]!;
  return (
    <div class={`line ${kind}`}>
      {hasButton
        ? (
          <button
            type="button"
            class="number"
            data-number={number}
            aria-label={`Comment on ${side} line ${number}`}
            onClick={(event) => beginComment(props, side, number, event.shiftKey)}
          />
        )
        : <span class="number" data-number={number} />}
      <code>
        <span class="sign">{SIGNS[kind]}</span>
        {code}
        {line.lacksNewline && <small>(no line ending)</small>}
      </code>
    </div>
  );
}

/** A line is too low for a finger. On a touch screen its number becomes a button on request, and the line grows. */
function HunkLines({ hunk, lines, props }: { hunk: Hunk; lines: readonly DiffLine[]; props: FileProps }) {
  const [isChoosing, setChoosing] = useState(false);
  const hasButtons = props.mayComment && (isChoosing || !isTouch.value);
  const language = languageOf(props.file.path);
  const textOf = (side: Side) => lines.filter((line) => line[side]).map((line) => printable(line.text)).join("\n");
  const code = {
    old: useHighlighted(textOf("old"), language).values(),
    new: useHighlighted(textOf("new"), language).values(),
  };
  const cells = lines.map((line): Cell => {
    const old = line.old && code.old.next().value;
    return line.new ? { line, side: "new", code: code.new.next().value ?? [] } : { line, side: "old", code: old || [] };
  });
  const isSplit = props.isSplit && !["new", "deleted"].includes(props.file.status);
  return (
    <>
      <div class="hunk">
        <span class="clip">{hunk.header}</span>
        {props.mayComment && isTouch.value && (
          <button
            type="button"
            class="quiet"
            aria-pressed={isChoosing}
            onClick={() => setChoosing(!isChoosing)}
          >
            Comment on lines
          </button>
        )}
        {props.mayRevert && props.file.status === "modified" && (
          <Button
            class="quiet"
            icon={Undo2}
            label="Revert this hunk"
            onPress={() => revert(props, hunk.id)}
          />
        )}
      </div>
      {rowsOf(cells, { isSplit }).map((row, at) => (
        <div key={at} class={isSplit ? "pair" : undefined}>
          {row.map((cell, column) => <LineCell key={column} cell={cell} props={props} hasButton={hasButtons} />)}
          {notesAt(props, (spot) => row.some((cell) => cell && isAt(spot, cell.line, props.turnId)))}
        </div>
      ))}
    </>
  );
}

function Lines(props: FileProps) {
  const { sessionId, turnId, file: { path, version } } = props;
  const [limit, setLimit] = useState(LINES_AT_A_TIME);
  const diff = useQuery(() => call("review.file", { sessionId, turnId, path }), [turnId, path], version);
  return (
    <Loaded query={diff}>
      {({ hunks, omittedLines }) => {
        let total = 0;
        const parts = hunks.map((hunk) => {
          const lines = hunk.lines.slice(0, Math.max(0, limit - total));
          total += hunk.lines.length;
          return { hunk, lines };
        }).filter(({ lines }) => lines.length);
        const isPlaced = (spot: Spot) => parts.some(({ lines }) => lines.some((line) => isAt(spot, line, turnId)));
        return (
          <div class="patch">
            {notesAt(props, (spot) => !isPlaced(spot))}
            {parts.map(({ hunk, lines }) => <HunkLines key={hunk.id} hunk={hunk} lines={lines} props={props} />)}
            {total > limit && (
              <Button class="more" onPress={() => setLimit(limit + 3 * LINES_AT_A_TIME)}>
                Show more of its {count(total, "line")}
              </Button>
            )}
            {omittedLines > 0 && total <= limit && (
              <p class="note">{count(omittedLines, "more line")} cannot be shown.</p>
            )}
          </div>
        );
      }}
    </Loaded>
  );
}

export function FileMarks({ file }: { file: ChangedFile }) {
  return (
    <>
      {file.status !== "modified" && <span class="pill" data-tone={TONES[file.status]}>{capitalized(file.status)}
      </span>}
      {file.isBinary && <span class="pill">Binary</span>}
    </>
  );
}

export const FileDiff = memo((props: FileProps) => {
  const { file } = props;
  const element = useRef<HTMLDivElement>(null);
  const [isNear, setNear] = useState(false);
  const [isOpen, setOpen] = useState(true);
  const size = file.added + file.removed;
  useEffect(() => {
    const options = { root: element.current!.closest(".scrolls"), rootMargin: "400px" };
    const observer = new IntersectionObserver(
      (seen) => seen.some((each) => each.isIntersecting) && setNear(true),
      options,
    );
    observer.observe(element.current!);
    return () => observer.disconnect();
  }, []);
  return (
    <div ref={element} class="file" data-path={file.path}>
      <div class="heading">
        <button type="button" class="name" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
          <ChevronRight class="arrow" />
          <span class="mono">{printable(file.oldPath ? `${file.oldPath} → ${file.path}` : file.path)}</span>
          <FileMarks file={file} />
          <Counts {...file} />
        </button>
        <CopyButton text={file.path} label="Copy the path" />
        {props.mayComment && (
          <Button
            class="quiet"
            icon={MessageSquarePlus}
            label={`Comment on ${file.path}`}
            onPress={() => beginComment(props, "new")}
          />
        )}
        {props.mayRevert && (
          <Button
            class="quiet"
            icon={Undo2}
            label={`Revert ${file.path}`}
            onPress={() => revert(props)}
          />
        )}
      </div>
      {isOpen && file.note && <p class="note">{file.note}</p>}
      {isOpen && !size && notesAt(props, () => true)}
      {isOpen && size > 0 && (isNear
        ? <Lines {...props} />
        : <div style={{ height: `${LINE_PIXELS * Math.min(size + 6, MOST_ESTIMATED_LINES)}px` }} />)}
    </div>
  );
});
