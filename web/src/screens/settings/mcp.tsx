// The MCP servers that a project's sessions get.

import { Plus, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import { call } from "@/host/connection.ts";
import type { McpServerInfo } from "@/protocol.ts";
import { draft } from "@/store/drafts.ts";
import { Button, Card, Form, Loaded, Prose, TextField } from "@/ui/controls.tsx";
import { confirm, showDialog } from "@/ui/dialogs.tsx";
import { capitalized, count } from "@/ui/format.ts";
import { useQuery } from "@/ui/hooks.ts";
import { useConfig, useProject } from "./config.tsx";

const NO_SERVER = { name: "", target: "" };
const TONES: Record<string, string> = {
  running: "good",
  ready: "good",
  broken: "bad",
  untrusted: "warning",
  needs_login: "warning",
};

/** An address, or a command whose words may be in quotes. */
function tableFor(target: string): object {
  if (/^https?:\/\//i.test(target)) return { url: target };
  const words = target.match(/(?:"[^"]*"|'[^']*'|\S)+/g) ?? [];
  const [command, ...args] = words.map((word) => word.replace(/"([^"]*)"|'([^']*)'/g, "$1$2"));
  return { command, args };
}

function ServerForm({ add }: { add(name: string, table: object): Promise<void> }) {
  const typed = draft("settings.mcp", NO_SERVER);
  const { name, target } = typed.value;
  return (
    <Form onSubmit={() => add(name.trim(), tableFor(target.trim())).then(() => typed.value = NO_SERVER)}>
      <TextField label="Name" required isCode value={name} onInput={(name) => typed.value = { name, target }} />
      <TextField
        label="Command or address"
        placeholder="uvx mcp-server-time"
        hint="A command runs on the host's machine, with your rights."
        required
        isCode
        value={target}
        onInput={(target) => typed.value = { name, target }}
      />
      <div class="actions end">
        <button type="submit" class="primary">Add</button>
      </div>
    </Form>
  );
}

function Server({ cwd, listed, remove }: { cwd: string; listed: McpServerInfo; remove?: () => unknown }) {
  const [checked, setChecked] = useState<McpServerInfo>();
  const { name, target, source, status, problem, tools } = checked ?? listed;
  const check = async () => setChecked((await call("mcp.list", { cwd, name, check: true })).servers[0]);
  return (
    <li>
      <span class="what">
        {name}
        <small class="mono">{target}</small>
        {!remove && <small>From {source}</small>}
        {problem && (
          <small data-tone="bad">
            <Prose text={problem} />
          </small>
        )}
        {tools.length > 0 && <small>{count(tools.length, "tool")}: {tools.map((tool) => tool.name).join(", ")}</small>}
      </span>
      <span class="pill" data-tone={TONES[status]}>{capitalized(status)}</span>
      <Button label={`Check ${name}`} onPress={check}>Check</Button>
      {remove && <Button class="quiet" icon={Trash2} label={`Remove ${name}`} onPress={remove} />}
    </li>
  );
}

export function McpSettings() {
  const { cwd, picker } = useProject();
  const { query: config, set } = useConfig();
  const listed = useQuery(() => call("mcp.list", { cwd: cwd || "/" }), [cwd], config.value?.revision);
  const remove = async (name: string) =>
    await confirm(`Remove ${name}?`, "It is taken out of the host's configuration.", "Remove") &&
    set(["mcp", name], null);
  async function add(name: string, table: object) {
    if (listed.value?.servers.some((server) => server.name === name)) {
      throw new Error(`There is a server named ${name} already.`);
    }
    await set(["mcp", name], table);
  }
  const showForm = () =>
    showDialog("Add an MCP server", (close) => <ServerForm add={(name, table) => add(name, table).then(close)} />);
  return (
    <Card title="MCP servers" actions={picker}>
      <Loaded query={listed}>
        {({ servers }) =>
          !servers.length ? <p class="note">This project has no MCP servers.</p> : (
            <ul class="list">
              {servers.map((server) => (
                <Server
                  key={cwd + server.name}
                  cwd={cwd}
                  listed={server}
                  remove={server.source === config.value?.path ? () => remove(server.name) : undefined}
                />
              ))}
            </ul>
          )}
      </Loaded>
      <div class="actions">
        <Button icon={Plus} disabled={!config.value} onPress={showForm}>Add a server</Button>
      </div>
    </Card>
  );
}
