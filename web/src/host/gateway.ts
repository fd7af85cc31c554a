// The gateway's own routes, and this device's pairing.
//
// The token is not a cookie. A browser sends a cookie to every port of a name, so a server that an agent started on
// this machine would be handed it.

import { signal } from "@preact/signals";
import { clear } from "idb-keyval";
import type { Failure, Mode, Paired, PairingInfo } from "@/protocol.ts";

const TOKEN_KEY = "moorage.token";
const IDENTITY_KEY = "moorage.identity";
const REASON_KEY = "moorage.reason";

export const MODES: readonly Mode[] = ["read-only", "ask", "auto-edit", "auto", "full"];

type Identity = { pairing: PairingInfo; machine: string };

export class Refusal extends Error {
  readonly code: string;

  constructor({ code, message }: Failure) {
    super(message);
    this.code = code;
  }
}

export const isRefusal = (error: unknown, ...codes: string[]) => error instanceof Refusal && codes.includes(error.code);

export const token = () => localStorage.getItem(TOKEN_KEY);

/** It is stored, so that the page opens while the gateway is out of reach. */
export const identity = signal<Identity | null>(JSON.parse(localStorage.getItem(IDENTITY_KEY) ?? "null"));

export const access = (): Mode => identity.value?.pairing.access ?? "read-only";
export const isOwner = () => access() === "full";

/** Whether this device may give work to a session in that mode. The host has the last word. */
export const mayDrive = (mode: Mode = "read-only") =>
  access() !== "read-only" && MODES.indexOf(mode) <= MODES.indexOf(access());

async function request<Reply>(method: string, path: string, body?: object): Promise<Reply> {
  let response: Response;
  let reply: unknown;
  try {
    const headers: HeadersInit = token() ? { Authorization: `Bearer ${token()}` } : {};
    response = await fetch(path, { method, headers, body: body && JSON.stringify(body) });
    reply = await response.json();
  } catch {
    throw new Refusal({ code: "unreachable", message: "The gateway cannot be reached." });
  }
  if (!response.ok) throw new Refusal(reply as Failure);
  return reply as Reply;
}

export async function pair(code: string): Promise<void> {
  const paired = await request<Paired>("POST", "/pair", { code, label: deviceName() });
  localStorage.setItem(TOKEN_KEY, paired.token);
  localStorage.removeItem(IDENTITY_KEY);
  identity.value = null;
}

export async function checkPairing({ signsOut = false } = {}): Promise<PairingInfo> {
  try {
    const { pairing, machine } = await request<Identity>("GET", "/pairing");
    identity.value = { pairing, machine };
    localStorage.setItem(IDENTITY_KEY, JSON.stringify(identity.value));
    return pairing;
  } catch (error) {
    if (signsOut && error instanceof Refusal && error.code === "unauthorized") await forget(error.message);
    throw error;
  }
}

export async function signOut(): Promise<void> {
  await request("DELETE", "/pairing");
  await forget("");
}

let isForgetting = false;

/** Starts afresh at the pairing page. Drafts and unsent messages stay only if the pairing merely ran out. */
async function forget(reason: string): Promise<void> {
  if (isForgetting) return; // until the page has reloaded, further checks are refused for having no token
  isForgetting = true;
  const hasExpired = (identity.value?.pairing.expiresAt ?? Infinity) <= Date.now() / 1000;
  if (!hasExpired) {
    await clear().catch(() => {});
    localStorage.clear();
  }
  localStorage.removeItem(TOKEN_KEY);
  localStorage.removeItem(IDENTITY_KEY);
  sessionStorage.setItem(REASON_KEY, reason);
  location.reload();
}

export function takeSignOutReason(): string {
  const reason = sessionStorage.getItem(REASON_KEY) ?? "";
  sessionStorage.removeItem(REASON_KEY);
  return reason;
}

addEventListener("storage", ({ key }) => {
  if (key === TOKEN_KEY || key === null) location.reload(); // another tab paired or signed out
});

function deviceName(): string {
  const first = (names: Record<string, string>) =>
    Object.entries(names).find(([mark]) => navigator.userAgent.includes(mark))?.[1];
  const browser = first({ "Firefox/": "Firefox", "Edg/": "Edge", "Chrome/": "Chrome", "Safari/": "Safari" });
  const system = first({
    iPhone: "iPhone",
    iPad: "iPad",
    Android: "Android",
    Mac: "Mac",
    Win: "Windows",
    Linux: "Linux",
  });
  return [browser ?? "A browser", system].filter(Boolean).join(" on ");
}
