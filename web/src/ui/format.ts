// Numbers, times and untrusted text, as people read them.

export const messageOf = (error: unknown) => error instanceof Error ? error.message : String(error);

export const exact = (number: number) => number.toLocaleString("en");

export const count = (number: number, noun: string) => `${exact(number)} ${noun}${number === 1 ? "" : "s"}`;

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
export const roughly = (number: number) => compact.format(number);

export function dollars(amount: number): string {
  const digits = amount > 0 && amount < 0.01 ? 4 : 2;
  return `$${amount.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

export function duration(seconds: number): string {
  const whole = Math.max(0, Math.round(seconds));
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  return `${Math.floor(whole / 3600)}h ${Math.floor(whole / 60) % 60}m`;
}

export function ago(at: number, now: number): string {
  const minutes = Math.floor((now - at) / 60);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes}m`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)}h` : `${Math.floor(minutes / 1440)}d`;
}

export const moment = (at: number) =>
  new Date(at * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const baseName = (path: string) => path.split("/").findLast(Boolean) ?? path;

export const capitalized = (text: string) => text.charAt(0).toUpperCase() + text.slice(1).replaceAll("_", " ");

/** Spells out the characters that could hide or reorder part of what a person approves. */
export const printable = (text: string) =>
  text.replace(
    /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu,
    (hidden) => `\\u${hidden.codePointAt(0)!.toString(16).padStart(4, "0")}`,
  );

/** A command's output without its colours, and with only the last state of each line that it redrew. */
export const plainOutput = (text: string) =>
  // deno-lint-ignore no-control-regex
  text.replace(/\x1b\[[0-?]*[ -/]*[@-~]/g, "").split(/\r*\n/).map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n");

/** The best `limit` of those whose text has the query's letters in order. Ties keep their order. */
export function bestMatches<Thing>(
  things: readonly Thing[],
  query: string,
  text: (thing: Thing) => string,
  limit = 50,
) {
  const wanted = query.trim().toLowerCase();
  const tiers: Thing[][] = [[], [], [], []];
  for (const thing of things) {
    const lower = text(thing).toLowerCase();
    const name = lower.slice(lower.lastIndexOf("/") + 1);
    const isInOrder = () => {
      let at = 0;
      return [...wanted].every((letter) => at = lower.indexOf(letter, at) + 1);
    };
    const tier = name.startsWith(wanted)
      ? 0
      : name.includes(wanted)
      ? 1
      : lower.includes(wanted)
      ? 2
      : isInOrder()
      ? 3
      : 4;
    tiers[tier]?.push(thing);
  }
  return tiers.flat().slice(0, limit);
}
