// The first screen: who needs a person, and then every project with its sessions.

import { Anchor, Archive, Ellipsis, Folder, GitBranch, Inbox, Plus, Search, SearchX } from "lucide-preact";
import { useState } from "preact/hooks";
import { Counts } from "@/content/patch.tsx";
import { call } from "@/host/connection.ts";
import { mayDrive } from "@/host/gateway.ts";
import type { SessionInfo } from "@/protocol.ts";
import { useLive } from "@/store/live.ts";
import { go, linkTo, route, withQuery } from "@/store/route.ts";
import {
  byProject,
  LISTED_SESSIONS,
  listProblem,
  projectName,
  projectOf,
  rows,
  type State,
  STATE_LABELS,
  stateOf,
  titleOf,
} from "@/store/sessions.ts";
import { useView } from "@/store/view.ts";
import { Button, Empty, Loaded, Loading, Page, Problem } from "@/ui/controls.tsx";
import { showMenu } from "@/ui/dialogs.tsx";
import { ago, count, moment } from "@/ui/format.ts";
import { everyMinute, useQuery, useSettled } from "@/ui/hooks.ts";
import { Mark, Pill } from "@/ui/marks.tsx";
import { totals } from "./review/tab.tsx";
import { sessionActions } from "./session/actions.tsx";
import { Activity } from "./session/activity.tsx";
import { Prompts } from "./session/prompts.tsx";
import { Unsent } from "./session/unsent.tsx";

const ROWS_AT_FIRST = 8;
const MORE_ROWS = 50;
const MAX_FOLLOWED = 40; // beyond this many busy sessions, a row shows only its state
const FILTERS: readonly State[] = ["waiting", "working", "ready", "failed"];

function LiveDetail({ id }: { id: string }) {
  const view = useView(id);
  const steps = view.panels.value.find((panel) => panel.isPlan)?.rows ?? [];
  const step = steps.find((row) => row.state === "active");
  const done = steps.filter((row) => row.state === "done").length;
  return (
    <>
      {steps.length > 0 && (
        <progress max={steps.length} value={done} aria-label={`${done} of ${count(steps.length, "task")} done`} />
      )}
      {step ? <span class="clip">{step.text}</span> : <Activity view={view} />}
    </>
  );
}

function Age({ at }: { at: number }) {
  return <time title={moment(at)}>{ago(at, everyMinute.value)}</time>;
}

function ChangeSummary({ row }: { row: SessionInfo }) {
  const changed = useQuery(() => call("review.files", { sessionId: row.id }), [], row.lastSeq).value;
  return changed
    ? (
      <span>
        {changed.total ? count(changed.total, "file") : "No changes"} <Counts {...totals(changed.files)} />
      </span>
    )
    : null;
}

function Snippet({ hit: { snippet, terms } }: { hit: Hit }) {
  const anyTerm = terms.map((term) => term.replace(/[^\p{L}\p{N}]/gu, ".")).join("|");
  const parts = anyTerm ? snippet.split(new RegExp(`(${anyTerm})`, "iu")) : [snippet];
  return <small class="clamp">{parts.map((part, at) => at % 2 ? <mark key={at}>{part}</mark> : part)}</small>;
}

type Hit = { seq: number; snippet: string; terms: readonly string[] };
type RowProps = { row: SessionInfo; isFollowed?: boolean; hit?: Hit; withProject?: boolean };

function Row({ row, isFollowed, hit, withProject }: RowProps) {
  const state = stateOf(row);
  const branch = row.worktree && row.branch;
  return (
    <li class="session-row" data-state={state}>
      <a href={linkTo({ id: row.id, at: hit?.seq })}>
        <Mark state={state} />
        <span class="what">
          <span class="title clip">{titleOf(row)}</span>
          <small class="detail">
            <span class="state">{row.archived ? "Archived" : STATE_LABELS[state]}</span>
            {withProject && (
              <span class="tag">
                <Folder />
                {projectName(projectOf(row))}
              </span>
            )}
            {branch && (
              <span class="tag">
                <GitBranch />
                {branch}
              </span>
            )}
            {isFollowed && state === "working"
              ? <LiveDetail id={row.id} />
              : row.reason && <span class="clip">{row.reason}</span>}
            {isFollowed && state === "ready" && <ChangeSummary row={row} />}
          </small>
          {hit && <Snippet hit={hit} />}
        </span>
        <Age at={row.updatedAt} />
      </a>
      <Button
        class="quiet"
        icon={Ellipsis}
        label={`Actions for ${titleOf(row)}`}
        onPress={(event) => showMenu(titleOf(row), sessionActions(row), event.target)}
      />
    </li>
  );
}

function Waiting({ row }: { row: SessionInfo }) {
  const view = useView(row.id);
  return (
    <article class="waiting">
      <a href={linkTo(row)}>
        <span class="title clip">{titleOf(row)}</span>
        <span class="tag">
          <Folder />
          {projectName(projectOf(row))}
        </span>
        <Age at={row.updatedAt} />
      </a>
      {view.status.value ? <Prompts view={view} /> : <Loading />}
    </article>
  );
}

function Project({ folder, sessions, followed }: { folder: string; sessions: SessionInfo[]; followed: Set<string> }) {
  const [limit, setLimit] = useState(ROWS_AT_FIRST);
  const shown = sessions.filter((row, at) => at < limit || row.status !== "idle");
  const name = projectName(folder);
  return (
    <section class="card project">
      <header>
        <Folder />
        <h2>{name}</h2>
        <small class="clip path">{folder}</small>
        {mayDrive() && (
          <Button
            class="quiet"
            icon={Plus}
            label={`New session in ${name}`}
            onPress={() => go(withQuery("#/new", { project: folder }))}
          />
        )}
      </header>
      <ul class="rows">{shown.map((row) => <Row key={row.id} row={row} isFollowed={followed.has(row.id)} />)}</ul>
      {shown.length < sessions.length && (
        <Button class="more" onPress={() => setLimit(limit + MORE_ROWS)}>
          Show more ({sessions.length - shown.length})
        </Button>
      )}
    </section>
  );
}

function Projects({ sessions, filter }: { sessions: readonly SessionInfo[]; filter: State | undefined }) {
  const shown = filter ? sessions.filter((row) => stateOf(row) === filter) : sessions;
  const busy = shown.filter((row) => row.status !== "idle").toSorted((a, b) => a.createdAt - b.createdAt);
  const waiting = busy.filter((row) => stateOf(row) === "waiting").slice(0, MAX_FOLLOWED);
  const followed = new Set(
    [...busy, ...shown.filter((row) => row.isUnread)].slice(0, MAX_FOLLOWED).map((row) => row.id),
  );
  if (!sessions.length) {
    return (
      <Empty icon={Anchor} title="No sessions yet">
        <p>Start one here or in a terminal. It goes on when you close this page.</p>
        {mayDrive() && <a class="button primary" href="#/new">Start a session</a>}
      </Empty>
    );
  }
  if (filter && !shown.length) return <Empty icon={Inbox} title={`Nothing is marked “${STATE_LABELS[filter]}”.`} />;
  return (
    <>
      {waiting.length > 0 && (
        <section class="needs-you">
          <h2>Needs you</h2>
          <div class="grid">{waiting.map((row) => <Waiting key={row.id} row={row} />)}</div>
        </section>
      )}
      <div class="columns">
        {byProject(shown).map(([folder, own]) => (
          <Project key={folder} folder={folder} sessions={own} followed={followed} />
        ))}
      </div>
    </>
  );
}

function ResultPage({ query, cursor }: { query: string; cursor?: string }) {
  const [showsNext, setShowsNext] = useState(false);
  const found = useQuery(() => call("session.search", { query, cursor, limit: MORE_ROWS }), [], rows.value?.length);
  return (
    <Loaded query={found}>
      {({ hits, terms, total, cursor: next }) =>
        !total ? <Empty icon={SearchX} title={`No session mentions “${query}”.`} /> : (
          <>
            {!cursor && (
              <header>
                <h2 aria-live="polite">{count(total, "session")}</h2>
              </header>
            )}
            <ul class="rows">
              {hits.map((hit) => <Row key={hit.session.id} row={hit.session} hit={{ ...hit, terms }} withProject />)}
            </ul>
            {next && (showsNext
              ? <ResultPage query={query} cursor={next} />
              : <Button class="more" onPress={() => setShowsNext(true)}>Show more</Button>)}
          </>
        )}
    </Loaded>
  );
}

function Archived() {
  const [limit, setLimit] = useState(MORE_ROWS);
  const listed = useLive("session.list", { onlyArchived: true, limit });
  return (
    <Loaded query={listed}>
      {({ sessions, cursor }) =>
        !sessions.length ? <Empty icon={Archive} title="Nothing is archived." /> : (
          <section class="card project">
            <header>
              <h2>Archived</h2>
            </header>
            <ul class="rows">{sessions.map((row) => <Row key={row.id} row={row} withProject />)}</ul>
            {cursor && limit < LISTED_SESSIONS && (
              <Button class="more" onPress={() => setLimit(limit + MORE_ROWS)}>Show more</Button>
            )}
          </section>
        )}
    </Loaded>
  );
}

export function OverviewPage() {
  const typed = route.value.query.get("q") ?? "";
  const show = route.value.query.get("show") ?? "";
  const query = useSettled(typed.trim());
  const filter = FILTERS.find((state) => state === show);
  const toggle = (name: string) => go(withQuery("#/", { show: name === show ? "" : name }));
  const tools = (
    <>
      <div class="search">
        <Search />
        <input
          type="search"
          aria-label="Search sessions"
          placeholder="Search"
          data-key="/"
          value={typed}
          onInput={(event) => go(withQuery("#/", { q: event.currentTarget.value }), { replace: true })}
        />
      </div>
      <Button
        icon={Archive}
        label="Archived sessions"
        isPressed={show === "archived"}
        onPress={() => toggle("archived")}
      />
    </>
  );
  const list = () => {
    if (typed.trim()) {
      return query
        ? (
          <div class="card project">
            <ResultPage key={query} query={query} />
          </div>
        )
        : <Loading />;
    }
    if (show === "archived") return <Archived />;
    return rows.value ? <Projects sessions={rows.value} filter={filter} /> : <Loading />;
  };
  return (
    <Page title={show === "archived" && !typed ? "Archive" : "Overview"} actions={tools}>
      {!typed && !!rows.value?.length && (
        <div class="tiles">
          {FILTERS.map((state) => (
            <Button
              key={state}
              class="tile"
              isPressed={state === filter}
              onPress={() => toggle(state)}
            >
              <b>{rows.value!.filter((row) => stateOf(row) === state).length}</b>
              <Pill state={state}>{STATE_LABELS[state]}</Pill>
            </Button>
          ))}
        </div>
      )}
      {!!listProblem.value && <Problem error={listProblem.value} />}
      <Unsent />
      {list()}
    </Page>
  );
}
