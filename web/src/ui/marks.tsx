// The icons that say how something stands. Each state has its own shape, so that colour is never the only sign.

import { Ban, Circle, CircleCheck, CircleDot, CircleStop, CircleX, Hand, LoaderCircle } from "lucide-preact";

const MARKS = {
  waiting: [Hand, "warning"],
  blocked: [Hand, "warning"],
  failed: [CircleX, "bad"],
  ready: [CircleDot, "good"],
  working: [LoaderCircle, "active"],
  active: [LoaderCircle, "active"],
  stopped: [CircleStop, "info"],
  cancelled: [Ban, "info"],
  done: [CircleCheck, "info"],
  passed: [CircleCheck, "good"],
  pending: [Circle, "info"],
} as const;

export type MarkName = keyof typeof MARKS;

/** Give a `label` unless the same is said in words beside it. */
export function Mark({ state, label }: { state: MarkName; label?: string }) {
  const [Icon, tone] = MARKS[state] ?? MARKS.pending;
  return <Icon class="mark" data-tone={tone} {...(label && { role: "img", "aria-label": label })} />;
}

export function Pill({ state, children }: { state: MarkName; children: string }) {
  return (
    <span class="pill" data-tone={(MARKS[state] ?? MARKS.pending)[1]}>
      <Mark state={state} />
      {children}
    </span>
  );
}
