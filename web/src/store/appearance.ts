import { effect } from "@preact/signals";
import { draft } from "./drafts.ts";

export type Theme = "system" | "light" | "dark";

export const theme = () => draft<Theme>("theme", "system");

export function startTheme(): void {
  effect(() => void (document.documentElement.dataset.theme = theme().value));
}
