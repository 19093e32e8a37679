// The token and the operator's name, and requests that carry them.

import { ask, toast } from "./dialogs.js";
import { el, input } from "./dom.js";
import { resource } from "./service.js";

const KEYS = ["token", "operator"].map((name) => `beamhelm-${name} ${location.pathname}`);
const stored = (key) => sessionStorage.getItem(key) ?? localStorage.getItem(key);
const [token, operator] = KEYS.map((key) => () => stored(key));
const bearer = (value) => ({ Authorization: `Bearer ${value}` });

export const lockLabel = () => (token() ? `Lock${operator() ? ` · ${operator()}` : " controls"}` : "View only · Unlock");
export const toggleLock = () => (token() ? lock() : unlock());
export const unlocked = async () => Boolean(token()) || (await unlock());

function lock() {
  for (const storage of [sessionStorage, localStorage]) KEYS.forEach((key) => storage.removeItem(key));
}

async function unlock() {
  const secret = input({ type: "password", autofocus: true, required: true });
  const name = input({ name: "operator", maxLength: 60 });
  const keep = input({ type: "checkbox" });
  const body = [
    el("label", "The token, from the file “token” in the service's state folder", secret),
    el("label", "Your name, for the record", name),
    el("label.inline", keep, "Keep it in this browser, for a control-room console"),
  ];
  if (!(await ask("Unlock the controls", body, "Unlock"))) return false;
  const offered = secret.value.replace(/[^!-~]/g, "");
  toast("Checking the token", "pending");
  const answer = await fetch("api/access", { headers: bearer(offered) }).catch(() => null);
  const storage = keep.checked ? localStorage : sessionStorage;
  if (answer?.ok) [offered, name.value.trim()].forEach((value, i) => storage.setItem(KEYS[i], value));
  const failure = answer?.status === 401 ? "That is not the token." : "The service does not answer.";
  toast(answer?.ok ? "The controls are unlocked." : failure, answer?.ok ? "good" : "bad");
  return answer?.ok;
}

export async function post(loop, action, body) {
  try {
    const response = await fetch(resource(loop, action), {
      method: "POST",
      headers: { ...bearer(token()), "Content-Type": "application/json" },
      body: JSON.stringify({ by: operator() ?? "", ...body }),
      signal: AbortSignal.timeout(120000),
    });
    if (response.status === 401) lock();
    return await response.json();
  } catch {
    return { ok: false, message: "no answer from the service; the loop may not have got this" };
  }
}
