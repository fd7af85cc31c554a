// The terminal emulator, which is loaded when a job is first opened, and the drawing of its screen.
//
// Xterm's own renderer writes style sheets into the page, which the content security policy forbids.

import type { IBufferCell, Terminal } from "@xterm/headless";
// @ts-types="@xterm/headless"
import xterm from "@xterm/headless/lib-headless/xterm-headless.js";
import type { ComponentChild } from "preact";

const SCROLLBACK_LINES = 1000;

export const newTerminal = (): Terminal => new xterm.Terminal({ allowProposedApi: true, scrollback: SCROLLBACK_LINES });

function colour(value: number, isRgb: boolean): string | undefined {
  if (value < 0) return undefined;
  if (isRgb) return `#${value.toString(16).padStart(6, "0")}`;
  if (value < 16) return `var(--ansi-${value % 8})`;
  const level = (step: number) => step && 55 + 40 * step;
  const cube = [36, 6, 1].map((size) => level(Math.floor((value - 16) / size) % 6));
  return `rgb(${value < 232 ? cube : Array(3).fill(8 + 10 * (value - 232))})`;
}

function styleOf(cell: IBufferCell, hasCursor: boolean): Record<string, string | undefined> {
  const front = cell.isFgDefault() ? undefined : colour(cell.getFgColor(), cell.isFgRGB());
  const back = cell.isBgDefault() ? undefined : colour(cell.getBgColor(), cell.isBgRGB());
  const isSwapped = Boolean(cell.isInverse()) !== hasCursor;
  return {
    color: isSwapped ? back ?? "var(--terminal)" : front,
    background: isSwapped ? front ?? "var(--terminal-text)" : back,
    fontWeight: cell.isBold() ? "bold" : undefined,
    textDecoration: cell.isUnderline() ? "underline" : undefined,
  };
}

/** One element for each line, down to the last that has text or the cursor. */
export function drawScreen(terminal: Terminal, { showsCursor }: { showsCursor: boolean }): ComponentChild[] {
  const buffer = terminal.buffer.active;
  const cursorLine = buffer.baseY + buffer.cursorY;
  const scratch = buffer.getNullCell();
  const lines: ComponentChild[] = [];
  let length = buffer.length;
  while (length > cursorLine + 1 && !buffer.getLine(length - 1)!.translateToString(true)) length--;
  for (let y = 0; y < length; y++) {
    const line = buffer.getLine(y)!;
    const runs: { key: string; style?: ReturnType<typeof styleOf>; text: string }[] = [];
    for (let x = 0; x < line.length; x++) {
      const cell = line.getCell(x, scratch)!;
      const hasCursor = showsCursor && y === cursorLine && x === buffer.cursorX;
      const style = cell.isAttributeDefault() && !hasCursor ? undefined : styleOf(cell, hasCursor);
      const key = style ? JSON.stringify(style) : "";
      if (runs.at(-1)?.key !== key) runs.push({ key, style, text: "" });
      if (cell.getWidth()) runs.at(-1)!.text += cell.getChars() || " ";
    }
    const last = runs.at(-1);
    if (last && !last.style) last.text = last.text.trimEnd();
    lines.push(
      <div key={y}>{runs.map(({ style, text }, at) => style ? <span key={at} style={style}>{text}</span> : text)}</div>,
    );
  }
  return lines;
}
