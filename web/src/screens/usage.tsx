// Tokens and cost: of everything, by day, model, project and session, and of one session.

import { ChartColumn } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { call, type Input } from "@/host/connection.ts";
import type { UsageReport, UsageRow } from "@/protocol.ts";
import { draft } from "@/store/drafts.ts";
import { linkTo } from "@/store/route.ts";
import { projectName } from "@/store/sessions.ts";
import type { SessionView } from "@/store/view.ts";
import { Button, Card, Empty, Loaded, Page, Segments } from "@/ui/controls.tsx";
import { capitalized, count, dollars, exact, roughly } from "@/ui/format.ts";
import { useQuery } from "@/ui/hooks.ts";

const MAX_ROWS = 100_000;
const ROWS_AT_A_TIME = 100;
const PERIODS = [[7, "7 days"], [30, "30 days"], [90, "90 days"]] as const;

const tokensOf = (row: UsageRow) => row.input + row.cacheRead + row.cacheWrite + row.output;

/** A plus says that some requests have no known price. */
function costText({ cost, unpriced }: UsageRow): string {
  if (unpriced) return cost ? `${dollars(cost)}+` : "unknown";
  return dollars(cost ?? 0);
}

const MEASURES = {
  cost: { of: (row: UsageRow) => row.cost ?? 0, text: costText, scale: dollars },
  tokens: { of: tokensOf, text: (row: UsageRow) => roughly(tokensOf(row)), scale: roughly },
};
type Measure = (typeof MEASURES)["cost"];

/** The local midnight at which each of the last days began, the oldest first. */
function lastDays(days: number): Date[] {
  const today = new Date();
  return Array.from(
    { length: days },
    (_, at) => new Date(today.getFullYear(), today.getMonth(), today.getDate() + at + 1 - days),
  );
}

const dayKey = (day: Date) => new Date(day.getTime() - day.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);
const dayName = (day: Date) => day.toLocaleDateString([], { month: "short", day: "numeric" });

function DayChart({ days, rows, measure }: { days: Date[]; rows: readonly UsageRow[]; measure: Measure }) {
  const [pointed, setPointed] = useState<number>();
  const at = Math.min(pointed ?? Infinity, days.length - 1);
  const bars = days.map((day) => ({ day, row: rows.find((row) => row.key === dayKey(day)) }));
  const most = Math.max(...rows.map(measure.of));
  const { day, row } = bars[at]!;
  const reading = `${dayName(day)}: ${
    row ? `${costText(row)}, ${count(tokensOf(row), "token")}, ${count(row.requests, "request")}` : "nothing"
  }`;
  function point({ clientX, currentTarget }: PointerEvent) {
    const { left, width } = (currentTarget as Element).getBoundingClientRect();
    setPointed(Math.max(0, Math.floor((clientX - left) / width * days.length)));
  }
  return (
    <Card title="By day" actions={<small>Highest: {measure.scale(most)}</small>}>
      <div
        class="chart"
        role="slider"
        tabindex={0}
        aria-label="Day"
        aria-valuemin={0}
        aria-valuemax={days.length - 1}
        aria-valuenow={at}
        aria-valuetext={reading}
        onPointerMove={point}
        onPointerDown={point}
        onKeyDown={({ key }) => setPointed(Math.max(0, at + ({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0)))}
      >
        {bars.map(({ row }, index) => (
          <i
            key={index}
            class={index === at ? "pointed" : ""}
            style={{ "--share": row && most ? measure.of(row) / most : 0 }}
          />
        ))}
      </div>
      <div class="axis">
        <span>{dayName(days[0]!)}</span>
        <span>{dayName(days.at(-1)!)}</span>
      </div>
      <p class="reading">{reading}</p>
    </Card>
  );
}

function Bars({ bars }: { bars: { name: string; size: number; text: string }[] }) {
  const most = Math.max(...bars.map((bar) => bar.size));
  return (
    <ul class="bars">
      {bars.toSorted((a, b) => b.size - a.size).map(({ name, size, text }, at) => (
        <li key={at} style={{ "--share": most ? size / most : 0 }}>
          <span class="clip">{name}</span>
          <b>{text}</b>
        </li>
      ))}
    </ul>
  );
}

function Totals({ total }: { total: UsageRow }) {
  const hits = total.cacheHitRate === null ? "–" : `${Math.round(100 * total.cacheHitRate)}%`;
  const figures = {
    "Cost": costText(total),
    "Tokens": roughly(tokensOf(total)),
    "Requests": exact(total.requests),
    "Read from the cache": hits,
  };
  return (
    <>
      <div class="tiles">
        {Object.entries(figures).map(([name, figure]) => (
          <div key={name} class="tile">
            <b>{figure}</b>
            <small>{name}</small>
          </div>
        ))}
      </div>
      {total.unpriced > 0 && (
        <p class="note">
          The cost of {count(total.unpriced, "request")} is unknown: no price is set, or no usage was reported.
        </p>
      )}
    </>
  );
}

function Table(
  { heading, rows, name }: { heading: string; rows: readonly UsageRow[]; name(row: UsageRow): ComponentChildren },
) {
  const [limit, setLimit] = useState(ROWS_AT_A_TIME);
  const columns = ["Requests", "Input", "Cache read", "Cache write", "Output", "Cost"];
  return (
    <Card title={`By ${heading}`}>
      <div class="table" tabindex={0} role="group" aria-label={`Usage by ${heading}`}>
        <table class="figures">
          <thead>
            <tr>{[capitalized(heading), ...columns].map((column) => <th key={column} scope="col">{column}</th>)}</tr>
          </thead>
          <tbody>
            {rows.slice(0, limit).map((row) => (
              <tr key={row.key}>
                <th scope="row">{name(row)}</th>
                {[row.requests, row.input, row.cacheRead, row.cacheWrite, row.output].map((number, at) => (
                  <td key={at}>{exact(number)}</td>
                ))}
                <td>{costText(row)}</td>
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {rows.length > limit && (
        <Button class="more" onPress={() => setLimit(Infinity)}>Show all {exact(rows.length)}</Button>
      )}
    </Card>
  );
}

export function UsagePage() {
  const period = draft<number>("usage.period", 30);
  const [chosen, setChosen] = useState<keyof typeof MEASURES>();
  const days = lastDays(period.value);
  const range = { since: days[0]!.getTime() / 1000, utcOffset: -60 * new Date().getTimezoneOffset(), limit: MAX_ROWS };
  const ask = (by: Input<"usage.query">["by"]) => call("usage.query", { by, ...range });
  const reports = useQuery(
    () => Promise.all([ask("day"), ask("model"), ask("project"), ask("session")]),
    [],
    period.value,
  );
  const measureName = chosen ?? (reports.value?.[0].total.cost ? "cost" : "tokens");
  const measure = MEASURES[measureName];
  const barsOf = ({ rows }: UsageReport, name: (key: string) => string) =>
    rows.map((row) => ({ name: name(row.key), size: measure.of(row), text: measure.text(row) }));
  const sessionName = ({ key, title }: UsageRow) =>
    title === null ? `Deleted session ${key}` : <a href={linkTo({ id: key })}>{title || key}</a>;
  const controls = (
    <>
      <Segments<keyof typeof MEASURES>
        label="Measure"
        value={measureName}
        options={[["cost", "Cost"], ["tokens", "Tokens"]]}
        onChange={setChosen}
      />
      <Segments label="Period" value={period.value} options={PERIODS} onChange={(days) => period.value = days} />
    </>
  );
  return (
    <Page title="Usage" actions={controls}>
      <Loaded query={reports}>
        {([byDay, byModel, byProject, bySession]) =>
          !byDay.rows.length ? <Empty icon={ChartColumn} title="No requests were made in this period." /> : (
            <>
              <Totals total={byDay.total} />
              <DayChart days={days} rows={byDay.rows} measure={measure} />
              <div class="grid">
                <Card title="By model">
                  <Bars bars={barsOf(byModel, (key) => key)} />
                </Card>
                <Card title="By project">
                  <Bars bars={barsOf(byProject, (key) => key ? projectName(key) : "Deleted sessions")} />
                </Card>
              </div>
              <Table
                heading="session"
                rows={bySession.rows.toSorted((a, b) => measure.of(b) - measure.of(a))}
                name={sessionName}
              />
            </>
          )}
      </Loaded>
    </Page>
  );
}

export function SessionUsage({ view }: { view: SessionView }) {
  const sessionId = view.id;
  const load = () =>
    Promise.all([
      call("usage.query", { by: "model", sessionId, includeChildren: true }),
      call("context.query", { sessionId }),
    ]);
  const loaded = useQuery(load, [], view.status.value?.contextTokens);
  return (
    <div class="scrolls" tabindex={0} role="group" aria-label="Usage of this session">
      <div class="column stack">
        <Loaded query={loaded}>
          {([{ rows, total }, context]) => {
            const used = context.parts.reduce((sum, part) => sum + part.tokens, 0);
            return (
              <>
                <Totals total={total} />
                <Card
                  title="What fills the context"
                  actions={<small>About {exact(used)}{context.window && ` of ${exact(context.window)}`} tokens</small>}
                >
                  <Bars
                    bars={context.parts.map(({ name, tokens }) => ({
                      name: capitalized(name),
                      size: tokens,
                      text: exact(tokens),
                    }))}
                  />
                </Card>
                {rows.length > 0 && <Table heading="model" rows={rows} name={(row) => row.key} />}
              </>
            );
          }}
        </Loaded>
      </div>
    </div>
  );
}
