// The defaults for new sessions, and the providers' keys.

import { Cpu, Gauge, Shield } from "lucide-preact";
import { useState } from "preact/hooks";
import { call } from "@/host/connection.ts";
import type { ConnectionInfo, Effort, Mode } from "@/protocol.ts";
import { Button, Card, Form, Loaded, TextField } from "@/ui/controls.tsx";
import { confirm, showDialog } from "@/ui/dialogs.tsx";
import { useQuery } from "@/ui/hooks.ts";
import { Chip, chooseEffort, chooseMode, chooseModel } from "../pickers.tsx";
import { useConfig } from "./config.tsx";

function Defaults() {
  const { query, set } = useConfig();
  const change = async (name: string, chosen: Promise<string | undefined>) => await chosen && set([name], await chosen);
  return (
    <Card title="For new sessions">
      <Loaded query={query}>
        {({ values, path }) => {
          const { model, mode, effort } = values as { model?: string; mode?: Mode; effort?: Effort };
          return (
            <>
              <ul class="list">
                <li>
                  <span class="what">Model</span>
                  <Chip
                    name="Model"
                    icon={Cpu}
                    value={model ?? "automatic"}
                    onPress={(at) => change("model", chooseModel(model, at))}
                  />
                </li>
                <li>
                  <span class="what">Mode</span>
                  <Chip
                    name="Mode"
                    icon={Shield}
                    value={mode ?? "default"}
                    onPress={(at) => change("mode", chooseMode(mode, at))}
                  />
                </li>
                <li>
                  <span class="what">Effort</span>
                  <Chip
                    name="Effort"
                    icon={Gauge}
                    value={effort ?? "default"}
                    onPress={(at) => change("effort", chooseEffort(effort ?? "default", at))}
                  />
                </li>
              </ul>
              <p class="note">
                Kept in <code>{path}</code>.
              </p>
            </>
          );
        }}
      </Loaded>
    </Card>
  );
}

/** A key is tried before it is kept, and is never a draft. */
function KeyForm({ connection, revision, close }: { connection: string; revision: string; close(): void }) {
  const [key, setKey] = useState("");
  async function save() {
    const { problems } = await call("model.list", { connection, key });
    const refusal = problems.find((problem) => problem.code === "unauthorized");
    if (refusal) throw new Error(refusal.message);
    await call("credential.mutate", { revision, connection, key });
    close();
  }
  return (
    <Form onSubmit={save}>
      <TextField
        label="API key"
        type="password"
        hint="The host keeps it, and never shows it again."
        required
        value={key}
        onInput={setKey}
      />
      <div class="actions end">
        <button type="submit" class="primary">Save</button>
      </div>
    </Form>
  );
}

function sourceOf({ isUsable, keySource, baseUrl }: ConnectionInfo): string {
  if (!isUsable) return "Not set up";
  return keySource === "vault"
    ? "Its key is kept by the host"
    : keySource
    ? `Its key is in ${keySource}`
    : baseUrl ?? "";
}

function Providers() {
  const listed = useQuery(() => call("connection.list", {}), []);
  const [showsAll, setShowsAll] = useState(false);
  return (
    <Card title="Providers">
      <Loaded query={listed}>
        {({ revision, connections }) => {
          const usable = connections.filter((each) => each.isUsable);
          const others = connections.filter((each) => !each.isUsable && each.needsKey);
          const isWhole = showsAll || !usable.length;
          const setKey = ({ name, label }: ConnectionInfo) =>
            showDialog(`Key for ${label}`, (close) => <KeyForm connection={name} revision={revision} close={close} />)
              .then(listed.reload);
          const forget = async ({ name, label }: ConnectionInfo) =>
            await confirm(
              `Forget the key for ${label}?`,
              "Sessions that use it will fail until there is another.",
              "Forget",
            ) &&
            call("credential.mutate", { revision, connection: name }).finally(listed.reload);
          return (
            <>
              <ul class="list">
                {[...usable, ...isWhole ? others : []].map((each) => (
                  <li key={each.name}>
                    <span class="what">
                      {each.label}
                      <small>{sourceOf(each)}</small>
                    </span>
                    {each.isUsable && <span class="pill" data-tone="good">Ready</span>}
                    {each.keySource === "vault" && (
                      <Button
                        label={`Forget the key for ${each.label}`}
                        onPress={() => forget(each)}
                      >
                        Forget
                      </Button>
                    )}
                    <Button label={`Set key for ${each.label}`} onPress={() => setKey(each)}>Set key</Button>
                  </li>
                ))}
              </ul>
              {!isWhole && (
                <div class="actions">
                  <Button onPress={() => setShowsAll(true)}>Add a provider</Button>
                </div>
              )}
            </>
          );
        }}
      </Loaded>
    </Card>
  );
}

export function ModelSettings() {
  return (
    <>
      <Defaults />
      <Providers />
    </>
  );
}
