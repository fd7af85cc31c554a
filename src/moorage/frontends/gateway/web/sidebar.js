// The list of sessions, with those that need a person first, and the way to the other pages.

import { button, coalesced, empty, fill, h, icon, pause } from "./dom.js";
import { age, folderName, titleOf } from "./format.js";
import { call } from "./host.js";
import { notice } from "./notices.js";

const PAGE_ROWS = 100;
const MAX_ROWS = 1000;
const RETRY_MS = 3000;
const GROUPS = {
  needs_input: "Needs you",
  working: "Working",
  finished: "Finished",
  settled: "Earlier",
  snoozed: "Snoozed",
};

export function sidebar(app) {
  const list = h("div.sessions");
  const search = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search the sessions",
    "data-shortcut": "/",
  });
  const link = (name, picture, label) => h("a", { href: `#/${name}` }, icon(picture), label);
  const create =
    app.access !== "read-only" && h("a.button.primary", { href: "#/new", "data-shortcut": "n" }, icon("plus"), "New");
  const header = h(
    "header",
    h("img", { src: "/static/icon.svg", alt: "", width: 30, height: 30 }),
    h("div", h("b", "Moorage"), h("small.subject", app.machine)),
    create,
  );
  const footer = h(
    "footer",
    link("automations", "clock", "Automations"),
    link("usage", "chart", "Usage"),
    link("device", "device", "This device"),
  );
  const element = h("nav.sidebar", { "aria-label": "Sessions" }, header, search, list, footer);
  let [limit, hasMore, hits] = [PAGE_ROWS, false, null];

  function showMore() {
    limit += PAGE_ROWS;
    return load();
  }

  function draw() {
    const groupOf = (session) => (session.attention in GROUPS ? session.attention : "settled");
    const groups = Object.entries(GROUPS).map(([name, title]) => {
      const rows = app.sessions.filter((session) => groupOf(session) === name).map((session) => row(session));
      return section(title, rows);
    });
    const more = hasMore && limit < MAX_ROWS && button("Show more", showMore, { class: "quiet" });
    const found = hits?.map((hit) => row(hit.session, hit.snippet));
    if (found) fill(list, section("Found", found) || empty("No session has those words."));
    else fill(list, app.sessions.length ? [groups, more] : empty("No sessions yet."));
    for (const anchor of footer.children) anchor.ariaCurrent = isCurrent(anchor.hash);
  }

  const load = coalesced(async () => {
    const [{ sessions, cursor }, { interactions }] = await Promise.all([
      call("session.list", { limit, includeSnoozed: true }),
      call("interaction.list"),
    ]);
    // One that has waited for long is not among the latest.
    const missing = new Set(
      interactions
        .filter((asked) => !sessions.some(({ id }) => id === asked.sessionId))
        .map((asked) => asked.sessionId),
    );
    const older = await Promise.all([...missing].map((sessionId) => call("session.find", { sessionId })));
    [app.sessions, hasMore] = [[...sessions, ...older.filter((session) => !session.parentId)], Boolean(cursor)];
    notice(app.sessions);
    draw();
    app.dispatchEvent(new Event("sessions"));
  });

  search.oninput = coalesced(async () => {
    const query = search.value.trim();
    hits = query ? (await call("session.search", { query })).hits : null;
    draw();
  });

  async function watch() {
    let revision = null;
    for (;;) {
      revision = (await call("session.watch", { revision }).catch(() => pause(RETRY_MS)))?.revision;
      await load();
    }
  }

  addEventListener("hashchange", draw);
  watch();
  return element;
}

const section = (title, rows) => rows.length > 0 && [h("h2", title), h("ul", rows)];
const isCurrent = (hash) => (`${location.hash}/`.startsWith(`${hash}/`) ? "page" : null);

function row(session, snippet) {
  const href = `#/s/${session.id}`;
  const status = session.attention === "finished" ? "finished" : session.status;
  const title = h(
    "span.row",
    h("i.dot", { "data-status": status }),
    h("span.subject", titleOf(session)),
    h("small", age(session.updatedAt)),
  );
  return h(
    "li",
    h(
      "a",
      { href, "aria-current": isCurrent(href) },
      title,
      h("small.subject", snippet ?? `${folderName(session.cwd)} · ${session.mode}`),
    ),
  );
}
