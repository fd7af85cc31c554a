// Going back to an earlier message, which then returns to the box to be edited and sent again.

import { call, type Input } from "@/host/connection.ts";
import type { Reverted } from "@/protocol.ts";
import { go, linkWithin } from "@/store/route.ts";
import { Button } from "@/ui/controls.tsx";
import { choose, confirm, showDialog, toast } from "@/ui/dialogs.tsx";
import { count } from "@/ui/format.ts";
import { runSlash } from "./slash.tsx";
import { returnToBox } from "./unsent.tsx";

type Restore = NonNullable<Input<"session.rewind">["restore"]>;

function Plan({ plan: { turns, restored, deleted, kept, unsaved, hasCheckpoint } }: { plan: Reverted }) {
  const first = turns.toSorted((a, b) => a.number - b.number)[0];
  const fates = [
    ...restored.map((path) => [deleted.includes(path) ? "Delete" : "Restore", path]),
    ...[...kept, ...unsaved].map((path) => ["Leave", path]),
  ];
  return (
    <>
      {first?.prompt && <blockquote>{first.prompt}</blockquote>}
      {fates.length
        ? (
          <ul class="fates" tabindex={0}>
            {fates.map(([fate, path]) => (
              <li key={path}>
                <b>{fate}</b> <code>{path}</code>
              </li>
            ))}
          </ul>
        )
        : <p>No file changes.</p>}
      {!hasCheckpoint && <p class="note" data-tone="warning">Some changes were not recorded, and will stay.</p>}
    </>
  );
}

/** It always asks, even if no file would change. The command names the turn, so that no other can go instead. */
export async function undoLastTurn(sessionId: string): Promise<void> {
  const plan = await call("session.previewUndo", { sessionId });
  if (!await confirm(`Undo turn ${plan.turns[0]?.number ?? ""}?`, <Plan plan={plan} />, "Undo")) return;
  await runSlash(sessionId, `/undo --turn ${plan.turnId}`);
}

async function choosePoint(sessionId: string): Promise<string | undefined> {
  const { points } = await call("session.listRewinds", { sessionId });
  const choices = points.toReversed().map(({ turnId, number, prompt, files }) => ({
    value: turnId,
    label: prompt,
    detail: `Turn ${number}${files ? ` · ${count(files, "file")}` : ""}`,
  }));
  return choose("Rewind to before", choices, { kind: "titled" });
}

export async function rewind(sessionId: string, turnId?: string): Promise<void> {
  turnId ??= await choosePoint(sessionId);
  if (!turnId) return;
  const plan = await call("session.previewRewind", { sessionId, turnId });
  const hasFiles = plan.restored.length > 0;
  const restore = await showDialog<Restore>(
    `Rewind ${count(plan.turns.length, "turn")}, to before this message?`,
    (close) => (
      <div class="stack">
        <Plan plan={plan} />
        <div class="actions end">
          {hasFiles && <Button onPress={() => close("files")}>Only the files</Button>}
          {hasFiles && <Button onPress={() => close("conversation")}>Only the conversation</Button>}
          <Button class="primary" onPress={() => close("both")}>Rewind</Button>
        </div>
      </div>
    ),
  );
  if (!restore) return;
  const lastTurnId = plan.turns.toSorted((a, b) => a.number - b.number).at(-1)?.id;
  const { prompt, images, files, reverted } = await call("session.rewind", { sessionId, turnId, restore, lastTurnId });
  const left = [...reverted.kept, ...reverted.unsaved];
  if (left.length) {
    toast(`${count(left.length, "file")} could not be put back: ${left.slice(0, 5).join(", ")}`, "warning");
  }
  if (restore === "files") return;
  await returnToBox(sessionId, [{ text: prompt, images, files }]);
  go(linkWithin(sessionId, { id: sessionId }));
}
