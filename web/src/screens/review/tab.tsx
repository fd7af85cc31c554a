// The review of a session's changes, or of one turn's.

import {
  ChevronDown,
  Columns2,
  Ellipsis,
  FileDiff as DiffIcon,
  FolderInput,
  GitCommitHorizontal,
  GitPullRequest,
  ListTree,
  ScanSearch,
} from "lucide-preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Counts } from "@/content/patch.tsx";
import { call } from "@/host/connection.ts";
import { isOwner, mayDrive } from "@/host/gateway.ts";
import type { ChangedFile, ChangedFiles, ReviewComment, SessionInfo } from "@/protocol.ts";
import { draft } from "@/store/drafts.ts";
import { go, linkWithin } from "@/store/route.ts";
import type { SessionView } from "@/store/view.ts";
import { Button, Empty, Loaded } from "@/ui/controls.tsx";
import { type Action, choose, showDialog, showMenu } from "@/ui/dialogs.tsx";
import { count } from "@/ui/format.ts";
import { isNarrow, useQuery, useSettled } from "@/ui/hooks.ts";
import { SendComments } from "./comments.tsx";
import { FileDiff } from "./diff.tsx";
import { applyWorktree, PullRequestCard, showCommit, showPullRequest } from "./landing.tsx";
import { FileTree, folderOf } from "./tree.tsx";

const FILES_AT_A_TIME = 12;
const NO_COMMENTS: readonly ReviewComment[] = [];

type Props = { view: SessionView; row?: SessionInfo; turn?: number };
type Listing = ChangedFiles & { turnId?: string };

/** Where each session's review was left, for the return from another tab. */
const leftAt = new WeakMap<SessionView, { turn?: number; path: string }>();

export function totals(files: readonly ChangedFile[]) {
  return {
    added: files.reduce((sum, file) => sum + file.added, 0),
    removed: files.reduce((sum, file) => sum + file.removed, 0),
  };
}

async function listFiles(sessionId: string, turn?: number): Promise<Listing> {
  const whole = await call("review.files", { sessionId });
  const turnId = whole.turns.find(({ number }) => number === turn)?.id;
  const listing = turnId ? await call("review.files", { sessionId, turnId }) : whole;
  return { ...listing, turnId, files: [...Map.groupBy(listing.files, folderOf).values()].flat() };
}

function landingActions({ view, row }: Props, turnId?: string): Action[] {
  const sessionId = view.id;
  const isIdle = !view.status.value?.isWorking;
  const askForReview = async () => {
    await call("review.start", { sessionId, turnId });
    go(linkWithin(sessionId, { id: sessionId }));
  };
  const actions: (Action | false)[] = [
    isIdle && { label: "Commit", icon: GitCommitHorizontal, run: () => showCommit(view) },
    isIdle && isOwner() && { label: "Pull request", icon: GitPullRequest, run: () => showPullRequest(view) },
    isIdle && isOwner() && !!row?.worktree &&
    { label: "Apply", icon: FolderInput, run: () => applyWorktree(sessionId, row.project) },
    { label: "Ask for a review", icon: ScanSearch, run: askForReview },
  ];
  return mayDrive(view.status.value?.settings.mode) ? actions.filter((action) => action !== false) : [];
}

function ScopeButton({ view: { id }, turn, listing }: Props & { listing: Listing }) {
  async function chooseScope(anchor: EventTarget | null) {
    const turns = listing.turns.toReversed().map(({ number, prompt, isRunning }) => ({
      value: String(number),
      label: `Turn ${number}${isRunning ? ", running" : ""}`,
      detail: prompt,
      isCurrent: number === turn,
    }));
    const target = await choose("Changes of", [
      { value: "", label: "The whole session", isCurrent: !listing.turnId },
      ...turns,
    ], { anchor });
    if (target !== undefined) go(linkWithin(id, { id, tab: "changes", target }));
  }
  return (
    <Button onPress={(event) => chooseScope(event.target)}>
      {listing.turnId ? `Turn ${turn}` : "All turns"}
      <ChevronDown />
    </Button>
  );
}

function Review(props: Props & { listing: Listing }) {
  const { view, turn, listing: { files, total, turnId, isComplete } } = props;
  const sessionId = view.id;
  const scroller = useRef<HTMLDivElement>(null);
  const end = useRef<HTMLDivElement>(null);
  const isSplit = draft("review.split", false);
  const windowAt = (path?: string) => {
    const first = Math.max(0, files.findIndex((file) => file.path === path));
    return { first, count: FILES_AT_A_TIME };
  };
  const [shown, setShown] = useState(() =>
    windowAt(leftAt.get(view)?.turn === turn ? leftAt.get(view)?.path : undefined)
  );
  const [picked, setPicked] = useState<{ path: string }>();
  const panelNamed = (id: string) => view.panels.value.find((panel) => panel.id === id);
  const listed = useQuery(() => call("review.comments", { sessionId }), [], JSON.stringify(panelNamed("review")));
  const comments = listed.value?.comments ?? NO_COMMENTS;
  const byPath = useMemo(() => Map.groupBy(comments, (comment) => comment.path), [comments]);
  const drives = mayDrive(view.status.value?.settings.mode);
  const actions = landingActions(props, turnId);
  const first = shown.first < files.length ? shown.first : 0;
  const cards = () => [...scroller.current!.querySelectorAll<HTMLElement>(".file")];

  function pick(path: string) {
    if (files.length > FILES_AT_A_TIME || first > 0) setShown(windowAt(path));
    setPicked({ path });
  }

  function notePlace() {
    if (!scroller.current) return; // a scroll event comes a frame late, so the page may have been left
    const top = cards().find((card) => card.offsetTop + card.offsetHeight > scroller.current!.scrollTop);
    if (top) leftAt.set(view, { turn, path: top.dataset.path! });
  }

  useLayoutEffect(() => cards().find((card) => card.dataset.path === picked?.path)?.scrollIntoView(), [picked]);
  useEffect(() => {
    if (first + shown.count >= files.length) return;
    const grow = () => setShown({ first, count: shown.count + FILES_AT_A_TIME });
    const observer = new IntersectionObserver(([seen]) => seen?.isIntersecting && grow(), {
      root: scroller.current,
      rootMargin: "600px",
    });
    observer.observe(end.current!);
    return () => observer.disconnect();
  }, [shown, files.length]);

  const showTree = async () => {
    const path = await showDialog<string>(
      "Files",
      (close) => <FileTree files={files} comments={comments} onPick={close} />,
    );
    if (path) pick(path);
  };
  return (
    <>
      <div class="actions toolbar">
        <Button class="without-tree" icon={ListTree} label="List the files" onPress={showTree} />
        <ScopeButton {...props} />
        <small class="grow">
          {count(total, "file")} <Counts {...totals(files)} />
        </small>
        {!isNarrow.value && (
          <Button
            icon={Columns2}
            label="Two columns"
            isPressed={isSplit.value}
            onPress={() => isSplit.value = !isSplit.value}
          />
        )}
        {actions.map(({ label, icon, run }) => (
          <Button key={label} class="with-tree" icon={icon} onPress={run}>{label}</Button>
        ))}
        {actions.length > 0 && (
          <Button
            class="without-tree"
            icon={Ellipsis}
            label="Commit and more"
            onPress={(event) => showMenu("These changes", actions, event.target)}
          />
        )}
        {drives && comments.length > 0 && <SendComments sessionId={sessionId} comments={comments} />}
      </div>
      <div class="review-body">
        <div class="with-tree side">
          <FileTree files={files} comments={comments} onPick={pick} />
        </div>
        <div ref={scroller} class="scrolls" onScroll={notePlace}>
          <div class="files stack">
            {panelNamed("pull_request") && <PullRequestCard view={view} panel={panelNamed("pull_request")} />}
            {!isComplete && (
              <p class="note" data-tone="warning">Some changes were not recorded, or are no longer kept.</p>
            )}
            {first > 0 && (
              <Button
                class="page-on"
                onPress={() =>
                  setShown({ first: Math.max(0, first - FILES_AT_A_TIME), count: shown.count + FILES_AT_A_TIME })}
              >
                Show earlier files ({first})
              </Button>
            )}
            {files.slice(first, first + shown.count).map((file) => (
              <FileDiff
                key={file.path}
                sessionId={sessionId}
                turnId={turnId}
                file={file}
                comments={byPath.get(file.path) ?? NO_COMMENTS}
                isSplit={isSplit.value && !isNarrow.value}
                mayComment={drives}
                mayRevert={drives && !view.status.value?.isWorking}
              />
            ))}
            <div ref={end}>
              {total > files.length && <p class="note">{count(total - files.length, "more file")} cannot be listed.</p>}
            </div>
          </div>
        </div>
      </div>
    </>
  );
}

export function ReviewTab(props: Props) {
  const { view, turn } = props;
  const query = useQuery(() => listFiles(view.id, turn), [turn], useSettled(view.filesRevision.value, 300));
  return (
    <div class="review">
      <Loaded query={query}>
        {(listing) =>
          listing.total || listing.turnId
            ? <Review key={turn} {...props} listing={listing} />
            : (
              <Empty icon={DiffIcon} title="No changes">
                <p>
                  {listing.isComplete
                    ? "The files that this session changes will show here, as it works."
                    : "Its changes were not recorded, or are no longer kept."}
                </p>
              </Empty>
            )}
      </Loaded>
    </div>
  );
}
