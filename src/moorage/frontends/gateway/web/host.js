// The host protocol on one WebSocket.
//
// A request stays pending until it is answered, and is sent again on each new connection, which its command id makes
// safe. A follower reopens after the last event that it saw. So sleep, a lost network or a dead host only delay things.

import { Refusal, forget, request, token } from "./gateway.js";

const PROTOCOL = 1;
const FIRST_RETRY_MS = 200;
const LAST_RETRY_MS = 5000;
const PROBE_EVERY_MS = 30_000;
const PROBE_PATIENCE_MS = 8000;
const MAX_FRAME_CHARACTERS = 60 << 20;
const PASSING = ["slow_consumer", "sequence_gap", "connection_closed"];

const pending = new Map();
const subscriptions = new Map();
let socket = null;
let isReady = false;
let nextId = 1;
let retryMs = FIRST_RETRY_MS;
let retry = null;
let heardAt = 0;

export const newId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) => (256 + byte).toString(16).slice(1)).join("");

export function start() {
  connect();
  setInterval(probe, PROBE_EVERY_MS);
  addEventListener("online", probe);
  document.addEventListener("visibilitychange", () => document.hidden || probe());
}

export function call(operation, input = {}) {
  return new Promise((resolve, reject) => {
    const requestId = nextId++;
    const frame = JSON.stringify({ requestId, operation, input: { commandId: newId(), ...input } });
    if (frame.length > MAX_FRAME_CHARACTERS)
      throw new Refusal({ code: "frame_too_large", message: "That is too large to send." });
    pending.set(requestId, { frame, resolve, reject });
    if (isReady) socket.send(frame);
  });
}

/** Tells `listener` of every event after `after`, once and in order, until `signal` aborts. */
export async function follow(sessionId, after, listener, signal) {
  while (!signal.aborted) {
    const { subscriptionId, nextSequence, snapshot } = await call("subscription.open", { sessionId, after });
    let expected = nextSequence;
    let leave;
    const end = await new Promise((resolve) => {
      leave = () => resolve(null);
      if (signal.aborted) return leave();
      signal.addEventListener("abort", leave);
      subscriptions.set(subscriptionId, (frame) => {
        if (frame.kind === "subscription.closed") return resolve({ code: frame.reason, message: frame.message });
        if (frame.sequence !== expected++) return resolve({ code: "sequence_gap" });
        if (frame.kind === "subscription.delta") listener.delta(frame);
        if (frame.kind === "subscription.graph") listener.graph();
        if (frame.kind === "subscription.event") {
          after = frame.event.seq;
          listener.event(frame.event);
        }
      });
      listener.opened(snapshot);
    });
    signal.removeEventListener("abort", leave);
    subscriptions.delete(subscriptionId);
    call("subscription.close", { subscriptionId }).catch(() => {});
    if (end && !PASSING.includes(end.code)) throw new Refusal(end);
  }
}

function connect() {
  clearTimeout(retry);
  socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}/ws`, ["moorage", `moorage.token.${token()}`]);
  socket.onopen = () =>
    socket.send(JSON.stringify({ kind: "hello", protocolMin: PROTOCOL, protocolMax: PROTOCOL, surface: "web" }));
  socket.onmessage = ({ data }) => receive(JSON.parse(data));
  socket.onclose = lose;
}

function receive(frame) {
  heardAt = Date.now();
  if (frame.kind === "accepted") {
    [isReady, retryMs] = [true, FIRST_RETRY_MS];
    document.getElementById("offline").hidden = true;
    for (const { frame } of pending.values()) socket.send(frame);
  } else if (frame.kind === "incompatible") {
    setTimeout(() => location.reload(), LAST_RETRY_MS); // the gateway has a newer page
  } else if (frame.kind) {
    subscriptions.get(frame.subscriptionId)?.(frame);
  } else if (pending.has(frame.requestId) && frame.error?.code !== "host_draining") {
    const { resolve, reject } = pending.get(frame.requestId);
    pending.delete(frame.requestId);
    if (frame.ok) resolve(frame.result);
    else reject(new Refusal(frame.error));
  }
}

function lose() {
  if (!socket) return;
  socket.onopen = socket.onmessage = socket.onclose = null;
  socket.close();
  [socket, isReady] = [null, false];
  for (const deliver of subscriptions.values()) deliver({ kind: "subscription.closed", reason: "connection_closed" });
  document.getElementById("offline").hidden = false;
  retry = setTimeout(connect, retryMs);
  retryMs = Math.min(2 * retryMs, LAST_RETRY_MS);
  // A browser does not say why a WebSocket was refused.
  request("GET", "/pairing").catch((error) => error.code === "unauthorized" && forget(error.message));
}

/** After sleep, a connection can look open and be dead. */
function probe() {
  if (!socket) return connect();
  const [asked, askedAt] = [socket, Date.now()];
  if (isReady) call("subscription.close", { subscriptionId: "none" }).catch(() => {});
  setTimeout(() => socket === asked && heardAt < askedAt && !socket.bufferedAmount && lose(), PROBE_PATIENCE_MS);
}
