// Setting a goal. Once there is one, the host's panel shows and controls it.

import type { Signal } from "@preact/signals";
import { call } from "@/host/connection.ts";
import { draft } from "@/store/drafts.ts";
import { Card, Form, TextField } from "@/ui/controls.tsx";

export const NO_GOAL = { condition: "", check: "" };

export function GoalFields({ goal, placeholder }: { goal: Signal<typeof NO_GOAL>; placeholder?: string }) {
  return (
    <div class="stack">
      <TextField
        label="Keep working until"
        placeholder={placeholder ?? "The importer handles every sample file"}
        required={!placeholder}
        value={goal.value.condition}
        onInput={(condition) => goal.value = { ...goal.value, condition }}
      />
      <TextField
        label="Check"
        placeholder="make test"
        hint="A command that succeeds once the goal holds. With none, a model judges."
        isCode
        value={goal.value.check}
        onInput={(check) => goal.value = { ...goal.value, check }}
      />
    </div>
  );
}

export function GoalForm({ sessionId }: { sessionId: string }) {
  const goal = draft(`${sessionId}.goal`, NO_GOAL);
  async function set() {
    await call("goal.set", { sessionId, condition: goal.value.condition, check: goal.value.check.trim() || null });
    goal.value = NO_GOAL;
  }
  return (
    <Card title="Set a goal">
      <Form onSubmit={set}>
        <GoalFields goal={goal} />
        <div class="actions">
          <button type="submit" class="primary">Set the goal</button>
        </div>
      </Form>
    </Card>
  );
}
