// What the settings share: the host's `config.toml`, and the project that they are looked at for.

import { Folder } from "lucide-preact";
import { call } from "@/host/connection.ts";
import { draft } from "@/store/drafts.ts";
import { baseName } from "@/ui/format.ts";
import { useQuery } from "@/ui/hooks.ts";
import { Chip, chooseProject } from "../pickers.tsx";

export function useConfig() {
  const query = useQuery(() => call("config.query", {}), []);
  /** A null value removes the setting. It is refused if the file has changed since it was read. */
  const set = (key: string[], value: unknown) =>
    call("config.mutate", { revision: query.value!.revision, changes: [{ key, value }] }).finally(query.reload);
  return { query, set };
}

/** The project that was last chosen here, or else the last used. It is empty if there is none. */
export function useProject() {
  const chosen = draft("settings.project", "");
  const usual = useQuery(() => call("project.list", {}), []).value?.projects[0]?.folder;
  const cwd = chosen.value || usual || "";
  const choose = async (anchor: EventTarget | null) => chosen.value = await chooseProject(cwd, anchor) ?? chosen.value;
  return {
    cwd,
    picker: <Chip name="Project" icon={Folder} value={baseName(cwd) || "Choose a project"} onPress={choose} />,
  };
}
