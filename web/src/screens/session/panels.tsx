// The work beside the conversation: the goal, tasks, jobs, child agents and whatever a plug-in adds.

import { ListChecks } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { call } from "@/host/connection.ts";
import { mayDrive } from "@/host/gateway.ts";
import type { Panel, PanelRow } from "@/protocol.ts";
import { type SessionView, useView } from "@/store/view.ts";
import { Button, Card, Empty, OutsideLink } from "@/ui/controls.tsx";
import { useQuery } from "@/ui/hooks.ts";
import { Mark, type MarkName } from "@/ui/marks.tsx";
import { Activity } from "./activity.tsx";
import { GoalForm } from "./goal.tsx";
import { Ports } from "./ports.tsx";
import { runSlash } from "./slash.tsx";

const MAX_FOLLOWED_AGENTS = 24;
const MAX_TASK_CHARACTERS = 400;

type RowProps = { view: SessionView; row: PanelRow };

function Row({ view, row, state = row.state, status = row.status, children, after }: RowProps & {
  state?: MarkName;
  status?: string;
  children?: ComponentChildren;
  after?: ComponentChildren;
}) {
  const content = (
    <>
      <Mark state={state} label={status ? undefined : state} />
      <span class="what">
        <span class="clamp" title={row.text}>{row.text}</span>
        {row.details.map((detail) => (
          <small key={detail}>
            {/^https?:\S+$/.test(detail) && !row.opens ? <OutsideLink href={detail}>{detail}</OutsideLink> : detail}
          </small>
        ))}
        {children}
      </span>
      <small class="status">{[row.badge, status.replaceAll("_", " ")].filter(Boolean).join(" · ")}</small>
    </>
  );
  return (
    <li data-state={state} style={{ marginInlineStart: `${row.depth}rem` }}>
      {row.opens
        ? <Button class="panel-row" onPress={() => runSlash(view.id, row.opens)}>{content}</Button>
        : <div class="panel-row">{content}</div>}
      {after && <div class="actions">{after}</div>}
    </li>
  );
}

/** A child's own view says what it was asked, what it is doing and what it needs. */
function AgentRow({ view, row }: RowProps) {
  const child = useView(row.id);
  const loadStart = async () => (await call("view.query", { sessionId: row.id, after: 0 })).items;
  const start = useQuery(loadStart, [], child.transcript.value.length > 1);
  const task = start.value?.find((item) => item.type === "message")?.text;
  const need = child.prompts.value[0];
  return (
    <Row view={view} row={row} state={need ? "waiting" : row.state} status={need ? "needs you" : row.status}>
      <small class="clamp">{task?.slice(0, MAX_TASK_CHARACTERS)}</small>
      {need
        ? (
          <small class="detail" data-tone="warning">
            <span class="clip">{need.heading} {need.format === "command" && need.body}</span>
          </small>
        )
        : row.state === "active" && (
          <small class="detail">
            <Activity view={child} />
          </small>
        )}
    </Row>
  );
}

function PanelCard({ view, panel }: { view: SessionView; panel: Panel }) {
  const drives = mayDrive(view.status.value?.settings.mode);
  const followed = panel.id === "agents" ? panel.rows.slice(-MAX_FOLLOWED_AGENTS) : [];
  const done = panel.rows.filter((row) => row.state === "done").length;
  return (
    <Card title={panel.title} actions={panel.isPlan && <small>{done} of {panel.rows.length}</small>}>
      <ul class={`panel ${panel.isPlan ? "plan" : ""}`}>
        {panel.rows.map((row) => {
          if (followed.includes(row)) return <AgentRow key={row.id} view={view} row={row} />;
          const ports = panel.id === "jobs" && row.state === "active" && <Ports sessionId={view.id} jobId={row.id} />;
          return <Row key={row.id} view={view} row={row} after={ports} status={panel.isPlan ? "" : row.status} />;
        })}
      </ul>
      {drives && panel.actions.length > 0 && (
        <div class="actions">
          {panel.actions.map(({ label, line }) => (
            <Button key={line} onPress={() => runSlash(view.id, line)}>{label}</Button>
          ))}
        </div>
      )}
    </Card>
  );
}

export function Panels({ view }: { view: SessionView }) {
  return <>{view.panels.value.map((panel) => <PanelCard key={panel.id} view={view} panel={panel} />)}</>;
}

export function WorkTab({ view }: { view: SessionView }) {
  const panels = view.panels.value;
  const isPursuing = panels.some((panel) => panel.id === "goal" && panel.rows[0]?.state === "active");
  return (
    <div class="scrolls">
      <div class="column stack">
        <Panels view={view} />
        {!panels.length && (
          <Empty icon={ListChecks} title="No work beside the conversation">
            <p>Tasks, background commands and child agents show here as the agent starts them.</p>
          </Empty>
        )}
        {!isPursuing && mayDrive(view.status.value?.settings.mode) && <GoalForm sessionId={view.id} />}
      </div>
    </div>
  );
}
