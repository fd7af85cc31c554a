// The frame around every screen: the sidebar or, on a phone, the tab bar, and the choice of screen.

import { Compass, Search, WifiOff } from "lucide-preact";
import { useEffect, useErrorBoundary, useRef } from "preact/hooks";
import { connection } from "@/host/connection.ts";
import { identity } from "@/host/gateway.ts";
import { linkTo, places, route } from "@/store/route.ts";
import { byProject, projectName, rows, STATE_LABELS, stateOf, titleOf } from "@/store/sessions.ts";
import { viewOf } from "@/store/view.ts";
import { Button, Empty, Page, Problem } from "@/ui/controls.tsx";
import { Overlays } from "@/ui/dialogs.tsx";
import { isNarrow, isWide } from "@/ui/hooks.ts";
import { Mark } from "@/ui/marks.tsx";
import { AutomationsPage } from "./automations.tsx";
import { onShortcut, openPalette, PAGES } from "./keyboard.tsx";
import { OverviewPage } from "./overview.tsx";
import { SessionPane } from "./session/pane.tsx";
import { SettingsPage } from "./settings/page.tsx";
import { StartPage } from "./start.tsx";
import { UsagePage } from "./usage.tsx";

const SIDEBAR_ROWS = 6; // of a project's settled sessions

function Screen() {
  const [failure, reset] = useErrorBoundary((error) => console.error(error));
  if (failure) {
    return (
      <Page title="This screen could not be drawn">
        <Problem error={failure} retry={reset} />
      </Page>
    );
  }
  switch (route.value.parts[0]) {
    case undefined:
      return <OverviewPage />;
    case "new":
      return <StartPage />;
    case "s":
      return <>{places().slice(0, isWide.value ? 2 : 1).map((place) => <SessionPane key={place.id} place={place} />)}
      </>;
    case "automations":
      return <AutomationsPage />;
    case "usage":
      return <UsagePage />;
    case "settings":
    case "device":
      return <SettingsPage />;
    default:
      return (
        <Page title="Not found">
          <Empty icon={Compass} title="There is no such page." />
        </Page>
      );
  }
}

function PageLinks() {
  const waiting = rows.value?.filter((row) => stateOf(row) === "waiting").length;
  return (
    <div class="pages">
      {PAGES.map(({ path, label, short, icon: Icon }) => (
        <a key={path} href={`#/${path}`} aria-current={(route.value.parts[0] ?? "") === path ? "page" : undefined}>
          <Icon />
          {isNarrow.value ? short ?? label : label}
          {!path && !!waiting && <b class="badge" title="Sessions that need you">{waiting}</b>}
        </a>
      ))}
    </div>
  );
}

function SessionLinks() {
  const open = places().map((place) => place.id);
  return (
    <div class="session-links">
      {byProject(rows.value ?? []).map(([folder, sessions]) => (
        <div key={folder} role="group" aria-label={projectName(folder)}>
          <p title={folder}>{projectName(folder)}</p>
          {sessions.filter((row, at) =>
            at < SIDEBAR_ROWS || row.status !== "idle" || open.includes(row.id)
          ).map((row) => (
            <a
              key={row.id}
              href={linkTo(row)}
              data-state={stateOf(row)}
              aria-current={open.includes(row.id) ? "page" : undefined}
              onPointerDown={() => viewOf(row.id)}
            >
              <Mark state={stateOf(row)} label={STATE_LABELS[stateOf(row)]} />
              <span class="clip">{titleOf(row)}</span>
            </a>
          ))}
        </div>
      ))}
    </div>
  );
}

function Sidebar() {
  return (
    <nav class="sidebar" aria-label="Main">
      <div class="brand">
        <img src="/static/icon.svg" alt="" width={24} height={24} />
        <strong>Moorage</strong>
        <small class="clip">{identity.value?.machine}</small>
      </div>
      <Button class="jump" icon={Search} onPress={openPalette}>
        Go to… <kbd>{/Mac|iPad/.test(navigator.userAgent) ? "⌘K" : "Ctrl K"}</kbd>
      </Button>
      <PageLinks />
      <SessionLinks />
    </nav>
  );
}

export function Shell() {
  const main = useRef<HTMLElement>(null);
  const [page = "", id = ""] = route.value.parts;
  useEffect(() => {
    addEventListener("keydown", onShortcut);
    return () => removeEventListener("keydown", onShortcut);
  }, []);
  useEffect(() => {
    if (!main.current!.contains(document.activeElement)) main.current!.focus({ preventScroll: true });
  }, [page, id]);
  return (
    <>
      <Button class="skip" onPress={() => main.current!.focus()}>Skip to the content</Button>
      {!isNarrow.value && <Sidebar />}
      <div class="stage">
        <div id="offline" role="status">
          {connection.value === "offline" && (
            <p>
              <WifiOff /> Reconnecting. The work goes on, and what you send will wait.
            </p>
          )}
        </div>
        <main ref={main} tabindex={-1} class={page === "s" ? "panes" : "scrolls"} key={page}>
          <Screen />
        </main>
        {isNarrow.value && page !== "s" && (
          <nav class="tab-bar" aria-label="Main">
            <PageLinks />
          </nav>
        )}
      </div>
      <Overlays />
    </>
  );
}
