// Lists that the host keeps up to date.

import { useEffect, useState } from "preact/hooks";
import { call, type Input, type Result, subscribe } from "@/host/connection.ts";
import type { Query } from "@/ui/hooks.ts";

type LiveName = "session.list" | "automation.list" | "automation.history";

export function followQuery<Name extends LiveName>(
  query: Name,
  input: Input<Name>,
  take: (result: Result<Name>) => void,
  stop: AbortSignal,
): Promise<void> {
  const open = () => call("query.subscribe", { query, input });
  return subscribe(open, (frame) => frame.kind === "subscription.result" && take(frame.result as Result<Name>), stop);
}

export function useLive<Name extends LiveName>(query: Name, input: Input<Name>): Query<Result<Name>> {
  const [state, setState] = useState<{ value?: Result<Name>; problem?: unknown }>({});
  const [reloads, setReloads] = useState(0);
  useEffect(() => {
    const stop = new AbortController();
    followQuery(query, input, (value) => setState({ value }), stop.signal).catch((problem) => setState({ problem }));
    return () => stop.abort();
  }, [query, JSON.stringify(input), reloads]);
  return { ...state, reload: () => setReloads(reloads + 1) };
}
