import { Lock } from "lucide-preact";
import { access, isOwner } from "@/host/gateway.ts";
import { route } from "@/store/route.ts";
import { Empty, Page, Prose } from "@/ui/controls.tsx";
import { OtherDevices, ThisDevice } from "./devices.tsx";
import { McpSettings } from "./mcp.tsx";
import { ModelSettings } from "./models.tsx";
import { RuleSettings } from "./rules.tsx";

const SECTIONS = [
  { path: "", label: "This device", Body: ThisDevice },
  { path: "models", label: "Models", Body: ModelSettings },
  { path: "rules", label: "Rules", Body: RuleSettings },
  { path: "mcp", label: "MCP", Body: McpSettings },
  { path: "devices", label: "Devices", Body: OtherDevices },
];

export function SettingsPage() {
  const open = SECTIONS.find(({ path }) => path === route.value.parts[1]) ?? SECTIONS[0]!;
  return (
    <Page title="Settings">
      <div class="tabs">
        {SECTIONS.map(({ path, label }) => (
          <a key={path} href={`#/settings/${path}`} aria-current={path === open.path ? "page" : undefined}>{label}</a>
        ))}
      </div>
      <div class="settings stack">
        {open.path && !isOwner()
          ? (
            <Empty icon={Lock} title="These settings need full access">
              <p>
                <Prose
                  text={`This device has ${access()}. Run \`moorage app\` on the host's machine, or pair with \`moorage pair --access full\`.`}
                />
              </p>
            </Empty>
          )
          : <open.Body />}
      </div>
    </Page>
  );
}
