// Tokens and cost: by day, by model and by session.

import { button, coalesced, empty, fill, h, page } from "./dom.js";
import { compact, dollars, titleOf } from "./format.js";
import { call } from "./host.js";

const PERIODS = [7, 30, 90];
const MAX_RANKED = 10;
const PARTS = { input: "Input", cacheRead: "Cache read", cacheWrite: "Cache write", output: "Output" };

const tokensOf = (row) => Object.keys(PARTS).reduce((sum, part) => sum + row[part], 0);
const costOf = (row) => (row.cost === null ? "no price" : dollars(row.cost));
const share = (part, whole) => `${(100 * part) / (whole || 1)}%`;

export function usagePage(app) {
  const [periods, report] = [h("div.actions.segments"), h("div.stack.wide")];
  let length = 30;

  const load = coalesced(async () => {
    fill(
      periods,
      PERIODS.map((days) => button(`${days} days`, () => choose(days), { "aria-pressed": String(days === length) })),
    );
    const now = new Date();
    const days = Array.from(
      { length },
      (_, index) => new Date(now.getFullYear(), now.getMonth(), now.getDate() + 1 - length + index),
    );
    const query = (by) => call("usage.query", { by, since: days[0] / 1000, utcOffset: -60 * now.getTimezoneOffset() });
    const [daily, models, sessions] = await Promise.all(["day", "model", "session"].map(query));
    if (!daily.total.requests) return fill(report, empty("No model was used in this time."));
    const link = (id) => {
      const session = app.sessions.find((known) => known.id === id);
      return h("a", { href: `#/s/${encodeURIComponent(id)}` }, session ? titleOf(session) : id);
    };
    const cost = daily.total.cost > 0 && chart("Cost by day", days, daily.rows, { cost: "Cost" }, dollars);
    const tokens = chart("Tokens by day", days, daily.rows, PARTS, compact);
    fill(
      report,
      totals(daily.total),
      tokens,
      cost,
      ranking("Models", models.rows, String),
      ranking("Sessions", sessions.rows, link),
    );
  });

  function choose(days) {
    length = days;
    return load();
  }

  load();
  return page("Usage", periods, report);
}

function totals(total) {
  const hits = total.cacheHitRate === null ? "–" : `${Math.round(100 * total.cacheHitRate)}%`;
  const figures = {
    Cost: total.cost === null ? "–" : dollars(total.cost),
    Tokens: compact(tokensOf(total)),
    Requests: compact(total.requests),
    "From cache": hits,
  };
  const unpriced =
    total.unpriced > 0 && h("p.note", `The cost leaves out ${total.unpriced} of the requests, whose price is unknown.`);
  return [
    h(
      "dl.figures",
      Object.entries(figures).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
    ),
    unpriced,
  ];
}

function chart(title, days, rows, parts, format) {
  const byDay = new Map(rows.map((row) => [row.key, row]));
  const sum = (row) => Object.keys(parts).reduce((total, part) => total + (row?.[part] ?? 0), 0);
  const peak = Math.max(...rows.map(sum));
  const name = (day) => day.toLocaleDateString([], { month: "short", day: "numeric" });
  const reading = h("output");
  const bar = (day) => {
    const row = byDay.get(new Date(day - 60_000 * day.getTimezoneOffset()).toISOString().slice(0, 10));
    const label = `${name(day)}: ${format(sum(row))}`;
    const pieces =
      row && Object.keys(parts).map((part) => h("i", { class: part, style: { height: share(row[part], peak) } }));
    return h("li", { "aria-label": label, onpointerenter: () => (reading.value = label) }, pieces);
  };
  const legend =
    Object.keys(parts).length > 1 &&
    h(
      "p.legend",
      Object.entries(parts).map(([part, label]) => h("span", h("i", { class: part }), label)),
    );
  const axis = h("p.axis", h("span", name(days[0])), h("span", name(days.at(-1))));
  return h(
    "section.panel",
    h("h2", title),
    h("p.axis", format(peak), reading),
    h("ol.chart", days.map(bar)),
    axis,
    legend,
  );
}

function ranking(title, rows, nameOf) {
  const top = rows.toSorted((a, b) => tokensOf(b) - tokensOf(a)).slice(0, MAX_RANKED);
  const line = (row) => {
    const bar = h("div.meter", h("i", { style: { width: share(tokensOf(row), tokensOf(top[0])) } }));
    return h(
      "li",
      h("div.row", h("span.subject", nameOf(row.key)), h("small", `${compact(tokensOf(row))} · ${costOf(row)}`)),
      bar,
    );
  };
  return h("section.panel", h("h2", title), h("ol.stack", top.map(line)));
}
