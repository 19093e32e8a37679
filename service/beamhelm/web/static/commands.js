// Commanding a loop: the token, confirmations, and the loop's answer.

import { button, byId, el } from "./dom.js";
import { resource } from "./service.js";

const KEY = `beamhelm-token ${location.pathname}`;
const token = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
const bearer = (value) => ({ Authorization: `Bearer ${value}` });
let toastTimer;

export const lockLabel = () => (token() ? "Lock controls" : "View only · Unlock");
export const toggleLock = () => (token() ? lock() : unlock());

function lock() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}

// A refusal stays until it is dismissed.
function toast(message, ok) {
  const box = byId("toast");
  const dismiss = () => (box.hidden = true);
  box.className = ok ? "good" : "bad";
  box.replaceChildren(el("p", `${ok ? "✓" : "✕"} ${message}`), button("Dismiss", dismiss));
  box.hidden = false;
  clearTimeout(toastTimer);
  if (ok) toastTimer = setTimeout(dismiss, 8000);
}

// Resolves to true if the operator accepts. Cancel has the focus unless a field claims it.
function ask(title, body, accept) {
  const cancel = button("Cancel", () => dialog.close());
  const form = el("form", el("h2", title), body, el("footer", cancel, el("button.primary", accept)));
  const dialog = el("dialog", form);
  cancel.autofocus = true;
  form.onsubmit = (event) => {
    event.preventDefault();
    dialog.close("accepted");
  };
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "accepted");
    };
  });
}

async function unlock() {
  const field = Object.assign(el("input"), { type: "password", autofocus: true, required: true });
  const keep = Object.assign(el("input"), { type: "checkbox" });
  const body = [
    el("label", "The token, from the file “token” in the service's state folder", field),
    el("label.inline", keep, "Keep it in this browser, for a control-room console"),
  ];
  if (!(await ask("Unlock the controls", body, "Unlock"))) return false;
  const offered = field.value.replace(/[^!-~]/g, "");
  const answer = await fetch("api/access", { headers: bearer(offered) }).catch(() => null);
  if (answer?.ok) (keep.checked ? localStorage : sessionStorage).setItem(KEY, offered);
  const failure = answer?.status === 401 ? "That is not the token." : "The service does not answer.";
  toast(answer?.ok ? "The controls are unlocked." : failure, answer?.ok);
  return answer?.ok;
}

async function post(loop, action, body) {
  try {
    const response = await fetch(resource(loop, action), {
      method: "POST",
      headers: { ...bearer(token()), "Content-Type": "application/json" },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(30000),
    });
    if (response.status === 401) lock();
    return await response.json();
  } catch {
    return { ok: false, message: "no answer from the service; the loop may not have got this" };
  }
}

// With a `question` ({title, text, accept}) the operator confirms first, and may leave a note.
export async function command(loop, action, body = {}, question = null) {
  if (!token() && !(await unlock())) return;
  if (question) {
    const note = Object.assign(el("input"), { maxLength: 200 });
    const fields = [el("p", question.text), el("label", "Note for the record (optional)", note)];
    if (!(await ask(question.title, fields, question.accept))) return;
    body = { ...body, why: note.value };
  }
  let reply = await post(loop, action, body);
  if (reply.needs_confirmation) {
    if (!(await ask(`Confirm this move of “${loop}”`, el("p", reply.message), "Move"))) return;
    reply = await post(loop, action, { ...body, confirm: true });
  }
  toast(`${loop}: ${reply.message || "done"}`, reply.ok);
}

export const stop = (loop) => command(loop, "mode", { mode: "shadow" });

export function setEnabled(loop, device, enabled) {
  const verb = enabled ? "Unmask" : "Mask";
  const text = enabled ? "The loop will use it again." : "The loop will carry on without it.";
  const question = { title: `${verb} ${device}?`, text, accept: verb };
  return command(loop, "adjust", { enabled: { [device]: enabled } }, question);
}

// A device that the guard left out can still be masked for good.
export const toggleMask = (status, device) =>
  setEnabled(status.name, device, status.masked[device] === "masked");
