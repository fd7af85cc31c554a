// This device's own settings, and the list of all that are paired.

import { Bell, BellOff, LogOut } from "lucide-preact";
import { call } from "@/host/connection.ts";
import { identity, signOut } from "@/host/gateway.ts";
import type { PairingInfo } from "@/protocol.ts";
import { theme } from "@/store/appearance.ts";
import {
  isMuted,
  isPushed,
  permission,
  pushProblem,
  turnOffNotifications,
  turnOnNotifications,
} from "@/store/notifications.ts";
import { Button, Card, Loaded, Prose, Segments } from "@/ui/controls.tsx";
import { confirm } from "@/ui/dialogs.tsx";
import { moment } from "@/ui/format.ts";
import { isTouch, useQuery } from "@/ui/hooks.ts";
import { Shortcuts } from "../keyboard.tsx";

const KINDS: Record<string, string> = { device: "Device", mcp: "MCP client", link: "Linked machine" };

function notificationState(isOn: boolean): string {
  if (!permission.value) {
    return "This browser has none for this page. They need HTTPS, and on an iPhone the page must be added to the home screen.";
  }
  if (permission.value === "denied") {
    return "This browser blocks notifications from this page. Its site settings can allow them.";
  }
  if (!isOn) return "Be told when a session needs you or has finished, even while this device is locked.";
  if (isPushed.value) return "This device is told when a session needs you or has finished, even while it is locked.";
  return `You are told while this page is open. ${
    pushProblem.value ? `Web Push is not available: ${pushProblem.value}` : "Web Push is being set up."
  }`;
}

function Notifications() {
  const isOn = permission.value === "granted" && !isMuted().value;
  const isOffered = permission.value && permission.value !== "denied";
  const button = isOn
    ? <Button key="off" icon={BellOff} onPress={turnOffNotifications}>Turn off</Button>
    : <Button key="on" class="primary" icon={Bell} onPress={turnOnNotifications}>Turn on</Button>;
  return (
    <Card title="Notifications" actions={isOffered && button}>
      <p role="status">
        <Prose text={notificationState(isOn)} />
      </p>
    </Card>
  );
}

export function ThisDevice() {
  const { pairing, machine } = identity.value!;
  const facts = {
    "Name": pairing.label,
    "Host": machine,
    "Access": pairing.access,
    "Paired until": moment(pairing.expiresAt),
  };
  const about = "Work that this device started is stopped, and its drafts and unsent messages are erased.";
  const leave = async () => await confirm("Sign out?", about, "Sign out") && signOut();
  const themes = [["system", "System"], ["light", "Light"], ["dark", "Dark"]] as const;
  return (
    <>
      <Notifications />
      <Card
        title="Appearance"
        actions={
          <Segments
            label="Theme"
            value={theme().value}
            options={themes}
            onChange={(name) => theme().value = name}
          />
        }
      />
      <Card title="Pairing" actions={<Button icon={LogOut} onPress={leave}>Sign out</Button>}>
        <dl class="facts">
          {Object.entries(facts).map(([name, fact]) => (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{fact}</dd>
            </div>
          ))}
        </dl>
      </Card>
      {!isTouch.value && (
        <Card title="Keyboard">
          <Shortcuts />
        </Card>
      )}
    </>
  );
}

export function OtherDevices() {
  const listed = useQuery(() => call("pairing.list", {}), []);
  async function revoke({ id, label }: PairingInfo) {
    if (
      !await confirm(
        `Revoke ${label}?`,
        "It is disconnected at once, and the work that it started is stopped.",
        "Revoke",
      )
    ) return;
    await call("pairing.revoke", { pairingId: id }).finally(listed.reload);
  }
  return (
    <Card title="Paired with this host">
      <Loaded query={listed}>
        {({ pairings }) => (
          <ul class="list">
            {pairings.map((pairing) => (
              <li key={pairing.id}>
                <span class="what">
                  {pairing.label}
                  <small>
                    {KINDS[pairing.kind] ?? pairing.kind} · {pairing.access} access · until {moment(pairing.expiresAt)}
                  </small>
                </span>
                {pairing.id === identity.value?.pairing.id
                  ? <span class="pill">This device</span>
                  : <Button label={`Revoke ${pairing.label}`} onPress={() => revoke(pairing)}>Revoke</Button>}
              </li>
            ))}
          </ul>
        )}
      </Loaded>
      <p class="note">
        <Prose text="To add one, run `moorage pair` on the host's machine, and scan its QR code." />
      </p>
    </Card>
  );
}
