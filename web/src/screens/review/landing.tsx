// Getting reviewed work out: into the project's own files, a commit or a pull request.

import { ExternalLink, GitPullRequest, RefreshCw, Sparkles } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import { call } from "@/host/connection.ts";
import { mayDrive } from "@/host/gateway.ts";
import type { CommitPlan } from "@/protocol.ts";
import { draft } from "@/store/drafts.ts";
import type { SessionView } from "@/store/view.ts";
import { Button, Form, Loaded, OutsideLink, Problem, Switch, TextField } from "@/ui/controls.tsx";
import { confirm, report, showDialog, toast } from "@/ui/dialogs.tsx";
import { capitalized, count } from "@/ui/format.ts";
import { useQuery } from "@/ui/hooks.ts";
import { Mark, type MarkName } from "@/ui/marks.tsx";
import { Prompts } from "../session/prompts.tsx";

const CHECK_MARKS: Record<string, MarkName> = {
  pending: "active",
  passed: "passed",
  failed: "failed",
  skipped: "cancelled",
};
const NO_PULL_REQUEST = { title: "", body: "", base: "", isDraft: false };

type FormProps = { view: SessionView; plan: CommitPlan; close(): void };

export async function applyWorktree(sessionId: string, project: string): Promise<void> {
  const about =
    `The worktree's changes are merged into the files of ${project}, uncommitted. On a conflict, nothing changes.`;
  if (!await confirm("Apply to the project?", about, "Apply", "primary")) return;
  const { files, leftOut } = await call("worktree.apply", { worktreeId: sessionId });
  const rest = leftOut.length ? ` Left out: ${leftOut.join(", ")}.` : "";
  toast(`Applied ${count(files.length, "file")}.${rest}`, rest ? "warning" : "good");
}

function PlanSummary({ plan }: { plan: CommitPlan }) {
  const { overlapping, leftOut, branch, isComplete } = plan;
  const files = [...overlapping, ...plan.files];
  return (
    <>
      <p>
        {count(files.length, "file")} to commit on <code>{branch ?? "a detached HEAD"}</code>. Your{" "}
        {overlapping.length ? "other" : "own"} changes stay as they are.
      </p>
      <ul class="fates" tabindex={0}>
        {files.map((path) => (
          <li key={path}>
            <code>{path}</code>
          </li>
        ))}
        {leftOut.map(({ path, reason }) => (
          <li key={path}>
            <b>Left out</b> <code>{path}</code> {reason}
          </li>
        ))}
      </ul>
      {!isComplete && <p class="note" data-tone="warning">Some changes were not recorded, and are not included.</p>}
    </>
  );
}

/** Where the user's edits cannot be told from the session's, a commit takes both or is refused. */
function WithMine({ plan, isOn, onChange }: { plan: CommitPlan; isOn: boolean; onChange(isOn: boolean): void }) {
  if (!plan.overlapping.length) return null;
  return (
    <Switch isOn={isOn} onChange={onChange}>
      <span>
        Commit my edits to {plan.overlapping.join(", ")} too
        <small>They overlap the session's changes, which cannot be committed without them.</small>
      </span>
    </Switch>
  );
}

function CommitForm({ view, plan, close }: FormProps) {
  const sessionId = view.id;
  const message = draft(`${sessionId}.commit`, "");
  const [isDrafting, setDrafting] = useState(false);
  const [withMine, setWithMine] = useState(false);
  const problem = !plan.overlapping.length && plan.problem;
  async function write() {
    const before = message.value;
    setDrafting(true);
    const drafted = await call("commit.draft", { sessionId }).finally(() => setDrafting(false));
    if (message.value === before) message.value = drafted.message;
  }
  async function commit() {
    const made = await call("session.commit", { sessionId, message: message.value.trim() || null, withMine });
    message.value = "";
    close();
    toast(`Committed ${made.commit.slice(0, 7)}: ${made.subject}`, "good");
  }
  useEffect(() => void (message.value || problem || write().catch(() => {})), []);
  if (problem) return <Problem error={problem} />;
  return (
    <Form onSubmit={commit}>
      <PlanSummary plan={plan} />
      <WithMine plan={plan} isOn={withMine} onChange={setWithMine} />
      <TextField
        label="Commit message"
        rows={5}
        placeholder={isDrafting ? "Drafting…" : "Left empty, one is drafted"}
        value={message.value}
        onInput={(text) => message.value = text}
      />
      <div class="actions end">
        <Button icon={Sparkles} disabled={isDrafting} onPress={write}>Draft again</Button>
        <button type="submit" class="primary" disabled={plan.overlapping.length > 0 && !withMine}>Commit</button>
      </div>
    </Form>
  );
}

function PullRequestForm({ view, plan, close }: FormProps) {
  const sessionId = view.id;
  const kept = draft(`${sessionId}.pull`, NO_PULL_REQUEST);
  const { title, body, base, isDraft } = kept.value;
  const set = (change: Partial<typeof NO_PULL_REQUEST>) => kept.value = { ...kept.value, ...change };
  const [withMine, setWithMine] = useState(false);
  async function open() {
    const given = { title: title.trim() || null, body: body.trim() || null, base: base.trim() || null, isDraft };
    const { pullRequest, isNew, leftOut } = await call("pr.open", { sessionId, withMine, ...given });
    kept.value = NO_PULL_REQUEST;
    close();
    toast(`${isNew ? "Opened" : "Pushed to"} pull request #${pullRequest.number}.`, "good");
    if (leftOut.length) {
      toast(`Left out: ${leftOut.map(({ path, reason }) => `${path} (${reason})`).join(", ")}`, "warning");
    }
  }
  return (
    <Form onSubmit={open}>
      {plan.files.length + plan.overlapping.length > 0 && <PlanSummary plan={plan} />}
      <WithMine plan={plan} isOn={withMine} onChange={setWithMine} />
      <TextField
        label="Title"
        placeholder="By default, the commit's subject"
        value={title}
        onInput={(title) => set({ title })}
      />
      <TextField
        label="Description"
        rows={4}
        placeholder="By default, the rest of its message"
        value={body}
        onInput={(body) => set({ body })}
      />
      <TextField
        label="Base branch"
        placeholder="By default, the remote's"
        isCode
        value={base}
        onInput={(base) => set({ base })}
      />
      <Switch isOn={isDraft} onChange={(isDraft) => set({ isDraft })}>As a draft</Switch>
      <div class="actions end">
        <button type="submit" class="primary" disabled={plan.overlapping.length > 0 && !withMine}>Push and open</button>
      </div>
    </Form>
  );
}

/** Git's hooks may ask for something while the dialog is open, so it shows the session's prompts. */
async function showLanding(title: string, Body: typeof CommitForm, view: SessionView): Promise<void> {
  const plan = await call("commit.preview", { sessionId: view.id });
  showDialog(title, (close) => (
    <div class="stack">
      <Body view={view} plan={plan} close={close} />
      <Prompts view={view} />
    </div>
  ));
}

export const showCommit = (view: SessionView) => showLanding("Commit", CommitForm, view);
export const showPullRequest = (view: SessionView) => showLanding("Open a pull request", PullRequestForm, view);

export function PullRequestCard({ view, panel }: { view: SessionView; panel: unknown }) {
  const sessionId = view.id;
  const query = useQuery(() => call("pr.query", { sessionId, refresh: true }), [sessionId], JSON.stringify(panel));
  const watch = (isOn: boolean) =>
    report(() => call(isOn ? "pr.watch" : "pr.unwatch", { sessionId }).finally(query.reload));
  return (
    <Loaded query={query}>
      {({ pullRequest: pull }) =>
        pull && (
          <section class="card pull-request">
            <header>
              <GitPullRequest />
              <h2 class="clip">
                <OutsideLink href={pull.url}>#{pull.number} {pull.title}</OutsideLink>
              </h2>
              <span class="pill" data-tone={pull.state === "closed" ? "bad" : "good"}>
                {pull.isDraft ? "Draft" : capitalized(pull.state)}
              </span>
              {pull.review && (
                <span class="pill" data-tone={pull.review === "approved" ? "good" : "warning"}>
                  {capitalized(pull.review)}
                </span>
              )}
              <Button class="quiet" icon={RefreshCw} label="Refresh the checks" onPress={query.reload} />
            </header>
            <ul class="panel">
              {pull.checks.map(({ name, state, url }, at) => (
                <li key={at} class="panel-row">
                  <Mark state={CHECK_MARKS[state] ?? "pending"} />
                  <span class="what">
                    {url
                      ? (
                        <OutsideLink href={url}>
                          {name} <ExternalLink />
                        </OutsideLink>
                      )
                      : name}
                  </span>
                  <small>{state}</small>
                </li>
              ))}
            </ul>
            {!pull.checks.length && <p class="note">It has no checks yet.</p>}
            {pull.state === "open" && mayDrive(view.status.value?.settings.mode) && (
              <Switch isOn={pull.wakesLeft !== null} onChange={watch}>
                <span>
                  Watch it
                  <small>
                    A failed check or a review comment wakes the agent{pull.wakesLeft !== null &&
                      `, ${count(pull.wakesLeft, "more time")}`}.
                  </small>
                </span>
              </Switch>
            )}
          </section>
        )}
    </Loaded>
  );
}
