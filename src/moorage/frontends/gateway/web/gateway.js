// The gateway's own routes, and this device's token.
//
// The token is not a cookie. A browser sends a cookie to every port of a name, so a server that an agent started on
// this machine would be handed it.

const TOKEN_KEY = "moorage.token";

export class Refusal extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

export const token = () => localStorage.getItem(TOKEN_KEY);

export async function request(method, path, body) {
  let response, reply;
  try {
    const headers = token() ? { Authorization: `Bearer ${token()}` } : {};
    response = await fetch(path, { method, headers, body: body && JSON.stringify(body) });
    reply = await response.json();
  } catch {
    throw new Refusal({ code: "unreachable", message: "The gateway cannot be reached." });
  }
  if (!response.ok) throw new Refusal(reply);
  return reply;
}

export async function pair(code) {
  localStorage.setItem(TOKEN_KEY, (await request("POST", "/pair", { code, label: deviceName() })).token);
}

/** Starts afresh at the pairing page, with nothing of the sessions left in memory. */
export function forget(why = "") {
  localStorage.removeItem(TOKEN_KEY);
  sessionStorage.clear();
  sessionStorage.setItem("why", why);
  location.reload();
}

function deviceName() {
  const first = (names) => Object.entries(names).find(([mark]) => navigator.userAgent.includes(mark))?.[1];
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
