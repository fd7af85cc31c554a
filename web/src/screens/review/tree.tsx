// The changed files, by folder.

import { Folder, MessageSquare } from "lucide-preact";
import { useState } from "preact/hooks";
import type { ChangedFile, ReviewComment } from "@/protocol.ts";
import { Button } from "@/ui/controls.tsx";
import { baseName } from "@/ui/format.ts";

const FILES_AT_A_TIME = 60;
const LETTERS: Record<string, string> = { new: "A", deleted: "D", renamed: "R" };

type Props = { files: readonly ChangedFile[]; comments: readonly ReviewComment[]; onPick(path: string): void };

export const folderOf = ({ path }: ChangedFile) => path.slice(0, Math.max(0, path.lastIndexOf("/")));

export function FileTree({ files, comments, onPick }: Props) {
  const [filter, setFilter] = useState("");
  const [limit, setLimit] = useState(FILES_AT_A_TIME);
  const [closed, setClosed] = useState<string[]>([]);
  const wanted = files.filter((file) => file.path.toLowerCase().includes(filter.trim().toLowerCase()));
  const commented = new Set(comments.map((comment) => comment.path));
  const toggle = (folder: string) =>
    setClosed(closed.includes(folder) ? closed.filter((other) => other !== folder) : [...closed, folder]);
  return (
    <div class="tree">
      <input
        type="search"
        aria-label="Filter the files"
        placeholder="Filter the files"
        value={filter}
        onInput={(event) => setFilter(event.currentTarget.value)}
      />
      {[...Map.groupBy(wanted.slice(0, limit), folderOf)].map(([folder, own]) => (
        <div key={folder} class={folder && "folder"}>
          {folder && (
            <button
              type="button"
              aria-expanded={!closed.includes(folder)}
              title={folder}
              onClick={() => toggle(folder)}
            >
              <Folder />
              <span class="clip">{folder}</span>
            </button>
          )}
          {!closed.includes(folder) &&
            own.map(({ path, status }) => (
              <button
                key={path}
                type="button"
                class="leaf"
                title={`${path} (${status})`}
                onClick={() => onPick(path)}
              >
                <b data-status={status}>{LETTERS[status] ?? "M"}</b>
                <span class="clip">{baseName(path)}</span>
                {commented.has(path) && <MessageSquare role="img" aria-label="Has comments" />}
              </button>
            ))}
        </div>
      ))}
      {wanted.length > limit && (
        <Button class="more" onPress={() => setLimit(limit + 10 * FILES_AT_A_TIME)}>
          Show more ({wanted.length - limit})
        </Button>
      )}
    </div>
  );
}
