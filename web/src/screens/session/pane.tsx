// One session on the screen: its header, its tabs and the tab that is open.

import { ArrowLeft, Columns2, CornerLeftUp, Ellipsis, Folder, Ghost, GitBranch, X } from "lucide-preact";
import { useEffect } from "preact/hooks";
import { call } from "@/host/connection.ts";
import { isRefusal, mayDrive } from "@/host/gateway.ts";
import type { SessionInfo } from "@/protocol.ts";
import { go, linkWithin, type Place, places } from "@/store/route.ts";
import { projectName, projectOf, rows, STATE_LABELS, stateOf, titleOf } from "@/store/sessions.ts";
import { type SessionView, useView } from "@/store/view.ts";
import { Button, Empty, Page, Problem } from "@/ui/controls.tsx";
import { showMenu } from "@/ui/dialogs.tsx";
import { dollars, exact, roughly } from "@/ui/format.ts";
import { isNarrow, isVisible, isWide, useQuery } from "@/ui/hooks.ts";
import { Pill } from "@/ui/marks.tsx";
import { ReviewTab } from "../review/tab.tsx";
import { SessionUsage } from "../usage.tsx";
import { closePane, openBeside, sessionActions } from "./actions.tsx";
import { Conversation } from "./conversation.tsx";
import { WorkTab } from "./panels.tsx";
import { JobTab } from "./terminal.tsx";

const FULL_CONTEXT_SHARE = 0.8;

/** An archived session or a child agent is not in the live list, so its row is fetched. */
function useRow(view: SessionView): SessionInfo | undefined {
  const listed = rows.value?.find((row) => row.id === view.id);
  const find = async () => listed ?? await call("session.find", { sessionId: view.id });
  const found = useQuery(find, [view.id], listed ? null : `${view.status.value?.status} ${rows.value?.length}`);
  return listed ?? found.value;
}

function ContextMeter({ view }: { view: SessionView }) {
  const status = view.status.value;
  const model = status?.settings.model;
  const size =
    useQuery(async () => model ? (await call("context.query", { sessionId: view.id })).window : null, [model]).value;
  if (!status) return null;
  const { contextTokens: used, cost } = status;
  const share = size ? Math.min(1, used / size) : null;
  const title = size ? `${exact(used)} of ${exact(size)} tokens of context` : `${exact(used)} tokens of context`;
  return (
    <a
      class="meter"
      href={linkWithin(view.id, { id: view.id, tab: "usage" })}
      title={title}
      data-tone={share! > FULL_CONTEXT_SHARE ? "warning" : undefined}
    >
      <span class="ring" style={{ "--share": share ?? 0 }} />
      <span class="unseen">Usage:</span>
      {share === null ? roughly(used) : `${Math.round(100 * share)}%`}
      {cost > 0 && !isNarrow.value && <span>{dollars(cost)}</span>}
    </a>
  );
}

function Tabs({ view, place }: { view: SessionView; place: Place }) {
  const { id } = view;
  const open = place.tab === "job" ? "work" : place.tab;
  const active = view.panels.value.flatMap((panel) => panel.rows).filter((row) => row.state === "active").length;
  const tabs = [[undefined, "Conversation", view.prompts.value.length], ["changes", "Changes", 0], [
    "work",
    "Work",
    active,
  ]] as const;
  return (
    <div class="tabs">
      {tabs.map(([tab, label, number], at) => (
        <a
          key={label}
          href={linkWithin(id, { id, tab })}
          data-key={at + 1}
          aria-current={tab === open ? "page" : undefined}
        >
          {label}
          {number > 0 && <b class={tab ? "number" : "badge"}>{number}</b>}
        </a>
      ))}
      <ContextMeter view={view} />
    </div>
  );
}

function Header({ view, row }: { view: SessionView; row?: SessionInfo }) {
  const { id } = view;
  const parentId = row?.parentId;
  const branch = row?.branch;
  const isSplit = isWide.value && places().length > 1;
  return (
    <header>
      {parentId
        ? (
          <Button
            class="quiet"
            icon={CornerLeftUp}
            label="Back to the parent session"
            onPress={() => go(linkWithin(id, { id: parentId }))}
          />
        )
        : isNarrow.value && (
          <Button
            class="quiet"
            icon={ArrowLeft}
            label="Back to the overview"
            onPress={() => go("#/")}
          />
        )}
      <div class="what">
        <h1 class="clip">{row ? titleOf(row) : "Session"}</h1>
        {row && (
          <small class="detail">
            <span class="tag" title={row.cwd}>
              <Folder />
              {projectName(projectOf(row))}
            </span>
            {branch && (
              <span class="tag clip" title={branch}>
                <GitBranch />
                <span class="clip">{branch}</span>
              </span>
            )}
          </small>
        )}
      </div>
      {row && <Pill state={stateOf(row)}>{row.archived ? "Archived" : STATE_LABELS[stateOf(row)]}</Pill>}
      {isWide.value && !isSplit && (
        <Button
          class="quiet"
          icon={Columns2}
          label="Open another session beside it"
          onPress={() => openBeside(id)}
        />
      )}
      {row && (
        <Button
          class="quiet"
          icon={Ellipsis}
          label="Session actions"
          onPress={(event) => showMenu(titleOf(row), sessionActions(row), event.target)}
        />
      )}
      {isSplit && <Button class="quiet" icon={X} label="Close this pane" onPress={() => closePane(id)} />}
    </header>
  );
}

function Tab({ view, row, place: { tab, target, at } }: { view: SessionView; row?: SessionInfo; place: Place }) {
  if (tab === "changes") return <ReviewTab view={view} row={row} turn={Number(target) || undefined} />;
  if (tab === "work") return <WorkTab view={view} />;
  if (tab === "job" && target) return <JobTab key={target} view={view} jobId={target} />;
  if (tab === "usage") return <SessionUsage view={view} />;
  return <Conversation view={view} at={at} />;
}

export function SessionPane({ place }: { place: Place }) {
  const view = useView(place.id);
  const row = useRow(view);
  const problem = view.problem.value;
  const isBeingRead = row?.isUnread && isVisible.value && mayDrive(row.mode);
  useEffect(() => void (isBeingRead && call("session.markRead", { sessionId: view.id }).catch(() => {})), [
    isBeingRead,
  ]);
  if (isRefusal(problem, "not_found")) {
    return (
      <div class="pane">
        <Page title="Session">
          <Empty icon={Ghost} title="This session does not exist any more.">
            <Button onPress={() => closePane(place.id)}>Close it</Button>
          </Empty>
        </Page>
      </div>
    );
  }
  async function retry() {
    if (row?.status === "set_aside") await call("session.retry", { sessionId: view.id });
    view.follow();
  }
  return (
    <div class="pane" tabindex={-1}>
      <Header view={view} row={row} />
      <Tabs view={view} place={place} />
      {!!problem && <Problem error={problem} retry={retry} />}
      <Tab view={view} row={row} place={place} />
    </div>
  );
}
