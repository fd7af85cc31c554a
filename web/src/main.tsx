// Starts the app: pairing if need be, and then the connection, the stores and the shell.

import { render } from "preact";
import { startConnection } from "@/host/connection.ts";
import { checkPairing, identity, pair, takeSignOutReason, token } from "@/host/gateway.ts";
import { PairingPage } from "@/screens/pairing.tsx";
import { Shell } from "@/screens/shell.tsx";
import { startTheme } from "@/store/appearance.ts";
import { startNotifications } from "@/store/notifications.ts";
import { startOutbox } from "@/store/outbox.ts";
import { startRouter } from "@/store/route.ts";
import { startSessionList } from "@/store/sessions.ts";
import { toast } from "@/ui/dialogs.tsx";
import { messageOf } from "@/ui/format.ts";

const RETRY_MS = 2000;
const RENEW_WITHIN_SECONDS = 86_400;

const root = document.getElementById("app")!;
const linkFields = () => new URLSearchParams(location.hash.slice(1));

/** `moorage app` makes a link each time, which a browser that has that access already does not use. */
async function pairFromLink(): Promise<void> {
  const fields = linkFields();
  const code = fields.get("pair");
  if (!code) return;
  history.replaceState(null, "", "/");
  const known = token() && fields.has("access") ? await checkPairing().catch(() => null) : null;
  const isEnough = known?.access === fields.get("access") && known.expiresAt > Date.now() / 1000 + RENEW_WITHIN_SECONDS;
  if (!isEnough) await pair(code);
}

async function start(): Promise<void> {
  let problem = takeSignOutReason();
  startTheme();
  addEventListener("hashchange", () => linkFields().has("pair") && location.reload());
  await pairFromLink().catch((error) => problem = messageOf(error));
  if (!token()) return render(<PairingPage problem={problem} />, root);
  while (!identity.value) {
    await checkPairing({ signsOut: true }).catch(async (error) => {
      render(<main class="welcome">{messageOf(error)} Trying again…</main>, root);
      await new Promise((resume) => setTimeout(resume, RETRY_MS));
    });
  }
  startRouter();
  startConnection();
  startSessionList();
  startOutbox();
  startNotifications();
  render(<Shell />, root);
  if (problem) toast(problem, "bad");
}

start();
