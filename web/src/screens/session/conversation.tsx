// A session's main tab: the transcript, what waits for an answer, and the message box.

import { Cpu, Gauge, Shield } from "lucide-preact";
import { call, type Input } from "@/host/connection.ts";
import { access, mayDrive } from "@/host/gateway.ts";
import type { Settings } from "@/protocol.ts";
import { enqueue, isSlashLine } from "@/store/outbox.ts";
import type { SessionView } from "@/store/view.ts";
import { Mark } from "@/ui/marks.tsx";
import { Chip, chooseEffort, chooseMode, chooseModel, isChosen, shortModel } from "../pickers.tsx";
import { stopWork } from "./actions.tsx";
import { Activity } from "./activity.tsx";
import { Composer, type Written } from "./composer.tsx";
import { Panels } from "./panels.tsx";
import { Prompts } from "./prompts.tsx";
import { runSlash } from "./slash.tsx";
import { Transcript } from "./transcript.tsx";
import { Queue, Unsent } from "./unsent.tsx";

function SettingChips({ sessionId, settings: { model, mode, effort } }: { sessionId: string; settings: Settings }) {
  const set = async (change: Partial<Input<"session.configure">>) => {
    if (isChosen(change)) await call("session.configure", { ...change, sessionId });
  };
  return (
    <>
      <Chip
        name="Model"
        icon={Cpu}
        value={shortModel(model)}
        onPress={async (at) => set({ model: await chooseModel(model, at) })}
      />
      <Chip name="Mode" icon={Shield} value={mode} onPress={async (at) => set({ mode: await chooseMode(mode, at) })} />
      <Chip
        name="Effort"
        icon={Gauge}
        value={effort ?? "default"}
        onPress={async (at) => set({ effort: await chooseEffort(effort ?? "default", at) })}
      />
    </>
  );
}

function MessageBox({ view }: { view: SessionView }) {
  const sessionId = view.id;
  const status = view.status.value;
  const mode = status?.settings.mode;
  if (!mayDrive(mode)) {
    return status && (
      <p class="note">This session is in {mode} mode. With {access()} access, this device can only follow it.</p>
    );
  }

  async function send({ text, files, isSteer }: Written): Promise<boolean> {
    const command = text.startsWith("!") && !files.length && text.slice(1).trim();
    if (command) await call("job.start", { sessionId, command });
    else if (isSlashLine(text)) await runSlash(sessionId, text, files);
    else await enqueue({ to: sessionId, text, files, isSteer });
    view.reading.value = {};
    return true;
  }

  const history = () =>
    view.transcript.value.map((slot) => slot.item.value).flatMap((item) =>
      item.type === "message" && !item.sender ? [item.text] : []
    ).reverse();
  return (
    <Composer
      draftKey={sessionId}
      cwd={status?.cwd ?? ""}
      placeholder={status?.isWorking ? "Queue a follow-up, or steer" : "Message the agent. Try @, / or !"}
      verb={status?.isWorking ? "Queue" : "Send"}
      chips={status && <SettingChips sessionId={sessionId} settings={status.settings} />}
      onSend={send}
      onStop={status?.isWorking ? () => stopWork(sessionId) : undefined}
      history={history}
    />
  );
}

/** A screen reader hears the state change and the finished answer, and not each piece of live text. */
function Announcer({ view }: { view: SessionView }) {
  const status = view.status.value;
  const last = status?.isWorking
    ? undefined
    : view.transcript.value.findLast((slot) => slot.item.peek().type === "reply")?.item.peek();
  return (
    <div class="unseen" role="status">
      {status?.isWorking
        ? "The agent is working."
        : last?.type === "reply" && `The agent has stopped working. ${last.text.slice(0, 500)}`}
    </div>
  );
}

export function Conversation({ view, at }: { view: SessionView; at?: number }) {
  const status = view.status.value;
  return (
    <div class="conversation">
      <div class="talk">
        <Transcript view={view} at={at} />
        <div class="dock column">
          <div class="pending">
            <Prompts view={view} />
            {status?.activity && status.status !== "waiting" && (
              <p class="activity">
                <Mark state="active" />
                <Activity view={view} />
              </p>
            )}
            <Queue view={view} mayWithdraw={mayDrive(status?.settings.mode)} />
            <Unsent sessionId={view.id} />
          </div>
          <MessageBox view={view} />
        </div>
        {status && <Announcer view={view} />}
      </div>
      {view.panels.value.length > 0 && (
        <div class="rail stack">
          <Panels view={view} />
        </div>
      )}
    </div>
  );
}
