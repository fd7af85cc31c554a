// Follows what a background command writes: all that the host still has, and then each new piece once.

import { useEffect, useState } from "preact/hooks";
import { call, subscribe } from "@/host/connection.ts";
import type { JobOutput } from "@/protocol.ts";

const KEPT_CHARACTERS = 64_000;

const bytesOf = (base64: string) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

export type JobListener = { restart(job: JobOutput): void; write(bytes: Uint8Array): void; fail(error: unknown): void };

/** Returns the function that stops following. */
export function followJob(sessionId: string, jobId: string, listener: JobListener): () => void {
  const stop = new AbortController();
  let offset: number | undefined; // unknown while the output so far is being fetched
  let early: [start: number, bytes: Uint8Array][] = [];

  async function catchUp() {
    offset = undefined;
    const output = await call("job.query", { sessionId, jobId });
    if (stop.signal.aborted) return;
    listener.restart(output);
    listener.write(bytesOf(output.data));
    offset = output.endOffset;
    for (const [start, bytes] of early) take(start, bytes);
    early = [];
  }

  function take(start: number, bytes: Uint8Array) {
    if (offset === undefined) return void early.push([start, bytes]);
    if (start + bytes.length <= offset) return;
    listener.write(bytes.subarray(Math.max(0, offset - start)));
    offset = start + bytes.length;
  }

  async function open() {
    const opened = await call("view.subscribe", { sessionId, limit: 0, marksRead: false });
    catchUp().catch(listener.fail);
    return opened;
  }

  subscribe(open, (frame) => {
    if (frame.kind === "subscription.pty" && frame.jobId === jobId) take(frame.startOffset, bytesOf(frame.data));
  }, stop.signal).catch(listener.fail);
  return () => stop.abort();
}

export function useJobText(sessionId: string, jobId: string): string {
  const [text, setText] = useState("");
  useEffect(() => {
    const decoder = new TextDecoder();
    return followJob(sessionId, jobId, {
      restart: () => setText(""),
      write(bytes) {
        const piece = decoder.decode(bytes, { stream: true });
        setText((before) => (before + piece).slice(-KEPT_CHARACTERS));
      },
      fail: () => {}, // the job's item says how it ended
    });
  }, [sessionId, jobId]);
  return text;
}
