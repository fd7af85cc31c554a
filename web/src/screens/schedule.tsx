// The schedule picker. Its controls write the same plain words that can be typed, and the host says what they mean.

import { call } from "@/host/connection.ts";
import { Prose, Select, TextField } from "@/ui/controls.tsx";
import { capitalized, messageOf, moment } from "@/ui/format.ts";
import { useQuery, useSettled } from "@/ui/hooks.ts";

const DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const REPEATS = [["daily", "Every day"], ["weekdays", "On weekdays"], ["weekly", "Every week"], [
  "interval",
  "At an interval",
], ["words", "In my own words"]] as const;

export type Schedule = {
  repeat: (typeof REPEATS)[number][0];
  time: string;
  day: string;
  amount: string;
  unit: string;
  words: string;
};

export const USUAL_SCHEDULE: Schedule = {
  repeat: "weekdays",
  time: "09:00",
  day: "monday",
  amount: "1",
  unit: "hours",
  words: "",
};

export const localTimeZone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

export function wordsOf({ repeat, time, day, amount, unit, words }: Schedule): string {
  const byRepeat = {
    daily: `every day at ${time}`,
    weekdays: `weekdays at ${time}`,
    weekly: `every ${day} at ${time}`,
    interval: `every ${amount} ${unit}`,
    words,
  };
  return byRepeat[repeat].trim();
}

export function SchedulePicker(
  { value, timeZone, onChange }: { value: Schedule; timeZone: string; onChange(value: Schedule): void },
) {
  const set = (change: Partial<Schedule>) => onChange({ ...value, ...change });
  const schedule = useSettled(wordsOf(value));
  const preview = useQuery(
    async () => schedule ? await call("automation.previewSchedule", { schedule, timeZone }) : null,
    [],
    schedule,
  );
  const { repeat } = value;
  return (
    <>
      <div class="fields">
        <Select
          label="Repeat"
          value={repeat}
          options={REPEATS}
          onChange={(repeat) => set({ repeat, words: wordsOf(value) })}
        />
        {repeat === "weekly" && (
          <Select
            label="Day"
            value={value.day}
            options={DAYS.map((day) => [day, capitalized(day)])}
            onChange={(day) => set({ day })}
          />
        )}
        {repeat === "interval" && (
          <TextField
            label="Every"
            type="number"
            required
            value={value.amount}
            onInput={(amount) => set({ amount })}
          />
        )}
        {repeat === "interval" && (
          <Select
            label="Unit"
            value={value.unit}
            options={["minutes", "hours", "days"].map((unit) => [unit, unit])}
            onChange={(unit) => set({ unit })}
          />
        )}
        {repeat === "words" && (
          <TextField
            label="Schedule"
            placeholder="tomorrow at 8am, or a cron expression"
            required
            value={value.words}
            onInput={(words) => set({ words })}
          />
        )}
        {repeat !== "interval" && repeat !== "words" && (
          <TextField
            label="Time"
            type="time"
            required
            value={value.time}
            onInput={(time) => set({ time })}
          />
        )}
      </div>
      <p class="note" role="status" data-tone={preview.problem ? "bad" : undefined}>
        {!!preview.problem && <Prose text={messageOf(preview.problem)} />}
        {preview.value && `Next: ${preview.value.upcoming.map(moment).join(" · ")}`}
      </p>
    </>
  );
}
