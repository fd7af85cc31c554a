// The rules on what may run unasked: those of the configuration, and those that are kept for one project.

import { Trash2 } from "lucide-preact";
import { call } from "@/host/connection.ts";
import { draft } from "@/store/drafts.ts";
import { Button, Card, Form, Loaded, Select, TextField } from "@/ui/controls.tsx";
import { capitalized, printable } from "@/ui/format.ts";
import { useQuery } from "@/ui/hooks.ts";
import { useConfig, useProject } from "./config.tsx";

const KINDS = ["allow", "ask", "deny"];
const TONES: Record<string, string> = { allow: "good", ask: "warning", deny: "bad" };

type Rule = { kind: string; rule: string };

function RuleList({ rules, none, drop }: { rules: readonly Rule[]; none: string; drop(rule: Rule): unknown }) {
  if (!rules.length) return <p class="note">{none}</p>;
  return (
    <ul class="list">
      {rules.map((each) => (
        <li key={each.kind + each.rule}>
          <span class="pill" data-tone={TONES[each.kind]}>{capitalized(each.kind)}</span>
          <span class="what mono">{printable(each.rule)}</span>
          <Button class="quiet" icon={Trash2} label={`Drop ${each.rule}`} onPress={() => drop(each)} />
        </li>
      ))}
    </ul>
  );
}

function ConfiguredRules() {
  const { query, set } = useConfig();
  const typed = draft("settings.rule", { kind: "allow", rule: "" });
  const { kind, rule } = typed.value;
  const listed = (kind: string) =>
    (query.value?.values.permissions as Record<string, string[]> | undefined)?.[kind] ?? [];
  async function add() {
    await set(["permissions", kind], [...new Set([...listed(kind), rule.trim()])]);
    typed.value = { kind, rule: "" };
  }
  const drop = ({ kind, rule }: Rule) => set(["permissions", kind], listed(kind).filter((other) => other !== rule));
  return (
    <Card title="In every project">
      <Loaded query={query}>
        {() => (
          <>
            <RuleList
              rules={KINDS.flatMap((kind) => listed(kind).map((rule) => ({ kind, rule })))}
              none="There are none, so the mode alone decides."
              drop={drop}
            />
            <Form onSubmit={add}>
              <div class="fields">
                <Select
                  label="Kind"
                  value={kind}
                  options={KINDS.map((each) => [each, capitalized(each)])}
                  onChange={(kind) => typed.value = { kind, rule }}
                />
                <TextField
                  label="Rule"
                  placeholder="Bash(npm test *)"
                  required
                  isCode
                  value={rule}
                  onInput={(rule) => typed.value = { kind, rule }}
                />
                <button type="submit">Add the rule</button>
              </div>
            </Form>
          </>
        )}
      </Loaded>
    </Card>
  );
}

function KeptRules({ cwd }: { cwd: string }) {
  const kept = useQuery(() => Promise.all([call("rule.list", { cwd }), call("project.query", { cwd })]), [cwd]);
  return (
    <Loaded query={kept}>
      {([{ rules }, { path, content, digest, isTrusted }]) => (
        <>
          <RuleList
            rules={rules}
            none="No rules are kept. An “always” answer adds one."
            drop={({ rule }) => call("rule.drop", { cwd, rule }).finally(kept.reload)}
          />
          {path && !isTrusted && (
            <>
              <p class="note" data-tone="warning">
                This project has settings of its own in <code>{path}</code>, which you have not trusted.
              </p>
              <pre>{printable(content)}</pre>
              <div class="actions">
                <Button onPress={() => call("project.trust", { cwd, digest }).finally(kept.reload)}>
                  Trust these settings
                </Button>
              </div>
            </>
          )}
        </>
      )}
    </Loaded>
  );
}

export function RuleSettings() {
  const { cwd, picker } = useProject();
  return (
    <>
      <ConfiguredRules />
      <Card title="In one project" actions={picker}>{cwd && <KeptRules cwd={cwd} />}</Card>
    </>
  );
}
