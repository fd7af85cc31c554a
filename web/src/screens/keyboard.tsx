// The keys that work everywhere, and the command palette.

import {
  CalendarClock,
  ChartColumn,
  Keyboard,
  LayoutGrid,
  MessageSquare,
  Search,
  Settings,
  SquarePen,
  SunMoon,
} from "lucide-preact";
import { theme } from "@/store/appearance.ts";
import { go, linkTo, places, withQuery } from "@/store/route.ts";
import { byProject, projectName, projectOf, rows, STATE_LABELS, stateOf, titleOf } from "@/store/sessions.ts";
import { type Action, choose, report, showDialog } from "@/ui/dialogs.tsx";
import { sessionActions } from "./session/actions.tsx";

export const PAGES = [
  { path: "", label: "Overview", icon: LayoutGrid, key: "o" },
  { path: "new", label: "New session", short: "New", icon: SquarePen, key: "n" },
  { path: "automations", label: "Automations", icon: CalendarClock },
  { path: "usage", label: "Usage", icon: ChartColumn },
  { path: "settings", label: "Settings", icon: Settings },
];

const SHORTCUTS = {
  "Ctrl+K": "Go to a session, or run a command. On a Mac, ⌘K",
  "o": "The overview",
  "n": "A new session",
  "/": "Search the sessions",
  "j k": "The next session, and the one before",
  "a": "Go to what waits for an answer",
  "i": "Go to the message box",
  "1 2 3": "A session's conversation, changes and work",
  "Enter": "Send or queue. With Ctrl it steers, and with Shift it starts a new line",
  "↑": "In an empty message box, your earlier messages",
  "Esc": "Leave a field, or close a dialog",
  "?": "This list",
};

export function Shortcuts() {
  return (
    <dl class="facts">
      {Object.entries(SHORTCUTS).map(([keys, does]) => (
        <div key={keys}>
          <dt>{keys.split(" ").map((key) => <kbd key={key}>{key}</kbd>)}</dt>
          <dd>{does}</dd>
        </div>
      ))}
    </dl>
  );
}

const showShortcuts = () => showDialog("Keyboard shortcuts", () => <Shortcuts />);

export async function openPalette(): Promise<void> {
  const sessions = rows.value ?? [];
  const open = sessions.find((row) => row.id === places()[0]?.id);
  const actions: Action[] = [
    ...sessions.filter((row) => row !== open).map((row) => ({
      label: titleOf(row),
      detail: `${projectName(projectOf(row))} · ${STATE_LABELS[stateOf(row)]}`,
      icon: MessageSquare,
      run: () => go(linkTo(row)),
    })),
  ];
  actions.splice(
    5,
    0,
    ...(open ? sessionActions(open).map((action) => ({ ...action, detail: "This session" })) : []),
    ...PAGES.map(({ path, label, icon }) => ({ label, icon, run: () => go(`#/${path}`) })),
    ...(["light", "dark", "system"] as const).map((name) => ({
      label: `Use the ${name} theme`,
      icon: SunMoon,
      run: () => theme().value = name,
    })),
    { label: "Keyboard shortcuts", icon: Keyboard, run: showShortcuts },
  );
  const chosen = await choose("Command palette", actions.map((action) => ({ ...action, value: action.run })), {
    placeholder: "Go to a session, or run a command",
    kind: "palette",
    typed: (q) => ({ label: `Search all sessions for “${q}”`, icon: Search, value: () => go(withQuery("#/", { q })) }),
  });
  await chosen?.();
}

function stepThroughSessions(step: number): void {
  const links = [...document.querySelectorAll<HTMLElement>("main .session-row > a")];
  if (links.length) return links[links.indexOf(document.activeElement as HTMLElement) + step]?.focus();
  const ordered = byProject(rows.value ?? []).flatMap(([, sessions]) => sessions);
  const next = ordered[ordered.findIndex((row) => row.id === places()[0]?.id) + step];
  if (next) go(linkTo(next));
}

/** The card takes the focus, and not its first button, which a stray space would then press. */
function goToPrompt(): void {
  const card = document.querySelector<HTMLElement>(".prompt");
  const waiting = rows.value?.find((row) => stateOf(row) === "waiting");
  if (card) card.focus();
  else if (waiting) go(linkTo(waiting));
}

/** Uses the element that declares this key, in the pane that has the focus. */
function pressMarked(key: string): boolean {
  const scope = document.activeElement?.closest(".pane") ?? document;
  const marked = [...scope.querySelectorAll<HTMLElement>("[data-key]")].find((element) => element.dataset.key === key);
  if (marked instanceof HTMLAnchorElement) marked.click();
  else marked?.focus();
  return marked !== undefined;
}

const KEYS: Record<string, () => unknown> = {
  ...Object.fromEntries(PAGES.flatMap(({ key, path }) => key ? [[key, () => go(`#/${path}`)]] : [])),
  "j": () => stepThroughSessions(1),
  "k": () => stepThroughSessions(-1),
  "a": goToPrompt,
  "/": openPalette,
  "?": showShortcuts,
};

export function onShortcut(event: KeyboardEvent): void {
  const target = event.target as HTMLElement;
  if (event.defaultPrevented || document.querySelector("dialog[open]")) return;
  const isTyping = target.matches("input, textarea, select");
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (isTyping && event.key === "Escape") target.closest<HTMLElement>("[tabindex='-1']")?.focus();
  const isPalette = (event.ctrlKey || event.metaKey) && event.key === "k";
  if (!isPalette && (isTyping || hasModifier)) return;
  const run = isPalette ? openPalette : pressMarked(event.key) ? () => {} : KEYS[event.key];
  if (!run) return;
  event.preventDefault();
  report(run);
}
