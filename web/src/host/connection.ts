// The host protocol on one WebSocket.
//
// A request stays pending until it is answered, and is sent again on each new connection, which its command id makes
// safe. A subscription reopens after the last change that it saw. So sleep, a lost network or a dead host only delay.

import { signal } from "@preact/signals";
import type { Accepted, Failure, Incompatible, Operations, Response, SubscriptionFrame } from "@/protocol.ts";
import { checkPairing, Refusal, token } from "./gateway.ts";

const PROTOCOL = 1;
const FIRST_RETRY_MS = 200;
const LAST_RETRY_MS = 5000;
const PROBE_EVERY_MS = 30_000;
const PROBE_PATIENCE_MS = 8000;
const MAX_FRAME_CHARACTERS = 60 << 20;
const PASSING_CAUSES = ["slow_consumer", "sequence_gap", "connection_closed"];

export type Input<Name extends keyof Operations> = Operations[Name]["input"];
export type Result<Name extends keyof Operations> = Operations[Name]["result"];

type Pending = { frame: string; resolve(result: never): void; reject(error: Refusal): void };
type Subscriber = { take(frame: SubscriptionFrame): void; end(cause: Failure): void };
type Opened = { subscriptionId: string; nextSequence: number };

export const connection = signal<"connecting" | "online" | "offline">("connecting");

const pending = new Map<number, Pending>();
const subscribers = new Map<string, Subscriber>();
let socket: WebSocket | null = null;
let nextRequestId = 1;
let retryMs = FIRST_RETRY_MS;
let retryTimer: ReturnType<typeof setTimeout> | undefined;
let heardAt = 0;

export const newId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) => byte.toString(16).padStart(2, "0")).join("");

export function startConnection(): void {
  connect();
  checkPairing({ signsOut: true }).catch(() => {});
  setInterval(probe, PROBE_EVERY_MS);
  addEventListener("online", probe);
  addEventListener("offline", probe);
  document.addEventListener("visibilitychange", () => document.hidden || probe());
}

export function call<Name extends keyof Operations>(operation: Name, input: Input<Name>): Promise<Result<Name>> {
  return new Promise((resolve, reject) => {
    const requestId = nextRequestId++;
    const frame = JSON.stringify({ requestId, operation, input: { commandId: newId(), ...input } });
    if (frame.length > MAX_FRAME_CHARACTERS) {
      throw new Refusal({ code: "frame_too_large", message: "That is too large to send. The limit is about 45 MB." });
    }
    pending.set(requestId, { frame, resolve, reject });
    if (connection.peek() === "online") send(frame);
  });
}

/** Gives `take` the frames of what `open` subscribes to, in order, until `stop` aborts. It reopens after a gap. */
export async function subscribe(
  open: () => Promise<Opened>,
  take: (frame: SubscriptionFrame) => void,
  stop: AbortSignal,
): Promise<void> {
  while (!stop.aborted) {
    const { subscriptionId, nextSequence } = await open();
    const { promise: ended, resolve } = Promise.withResolvers<Failure | null>();
    const end = (cause: Failure | null) => {
      subscribers.delete(subscriptionId);
      resolve(cause);
    };
    const leave = () => end(null);
    let expected = nextSequence;
    subscribers.set(subscriptionId, {
      end,
      take(frame) {
        if (frame.kind === "subscription.closed") end({ code: frame.reason, message: frame.message });
        else if (frame.sequence !== expected++) end({ code: "sequence_gap", message: "" });
        else take(frame);
      },
    });
    stop.addEventListener("abort", leave);
    if (stop.aborted) leave();
    const cause = await ended;
    stop.removeEventListener("abort", leave);
    if (cause?.code !== "connection_closed") call("subscription.close", { subscriptionId }).catch(() => {});
    if (cause && !PASSING_CAUSES.includes(cause.code)) throw new Refusal(cause);
  }
}

function connect(): void {
  clearTimeout(retryTimer);
  const made = new WebSocket(`${location.origin.replace(/^http/, "ws")}/ws`, ["moorage", `moorage.token.${token()}`]);
  made.onopen = () =>
    made.send(JSON.stringify({ kind: "hello", protocolMin: PROTOCOL, protocolMax: PROTOCOL, surface: "web" }));
  made.onmessage = ({ data }) => receive(JSON.parse(data));
  made.onclose = lose;
  socket = made;
}

/** A socket is closing for a while before it says so. The request stays pending, so the next connection sends it. */
function send(frame: string): void {
  if (socket?.readyState === WebSocket.OPEN) socket.send(frame);
}

function receive(frame: Accepted | Incompatible | Response | SubscriptionFrame): void {
  heardAt = Date.now();
  if (!("kind" in frame)) return settle(frame);
  if (frame.kind === "accepted") {
    retryMs = FIRST_RETRY_MS;
    for (const request of pending.values()) send(request.frame);
    connection.value = "online";
  } else if (frame.kind === "incompatible") {
    setTimeout(() => location.reload(), LAST_RETRY_MS); // the gateway has a newer page
  } else {
    subscribers.get(frame.subscriptionId)?.take(frame);
  }
}

function settle({ requestId, result, error }: Response): void {
  const request = pending.get(requestId as number);
  if (!request || error?.code === "host_draining") return; // the next host gets it
  pending.delete(requestId as number);
  if (error) request.reject(new Refusal(error));
  else request.resolve(result as never);
}

function lose(): void {
  if (!socket) return;
  socket.onopen = socket.onmessage = socket.onclose = null;
  socket.close();
  socket = null;
  connection.value = "offline";
  for (const subscriber of subscribers.values()) subscriber.end({ code: "connection_closed", message: "" });
  retryTimer = setTimeout(connect, retryMs);
  retryMs = Math.min(2 * retryMs, LAST_RETRY_MS);
  checkPairing({ signsOut: true }).catch(() => {}); // a browser does not say why a WebSocket was refused
}

/** After sleep, a connection can look open and be dead. */
function probe(): void {
  if (!socket) return connect();
  const asked = socket;
  const askedAt = Date.now();
  if (connection.peek() === "online") call("subscription.close", { subscriptionId: "none" }).catch(() => {});
  setTimeout(() => socket === asked && heardAt < askedAt && !asked.bufferedAmount && lose(), PROBE_PATIENCE_MS);
}
