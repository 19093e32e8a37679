// Commanding a loop. What it takes, and when, comes from the service's table of commands.

import { post, unlocked } from "./access.js";
import { ask, cancelDialog, hideToast, toast } from "./dialogs.js";
import { el, input } from "./dom.js";
import { form, plain } from "./forms.js";
import { latest, read, sleep } from "./service.js";

// After this long, a move is worked out afresh before it is made.
const FIGURES_LAST_MS = 30000;

// One entry for each request that a loop takes. A request other than the action is a field's value.
export function requests({ commands, schemas }) {
  return Object.entries(commands).flatMap(([action, rules]) =>
    Object.entries(rules).map(([request, rule]) => {
      const schema = schemas[action];
      const [key] = Object.entries(schema.properties).find(([name, one]) => name !== "if_mode" && one.enum?.includes(request)) ?? [];
      return { action, rule, schema, given: key ? { [key]: request } : {} };
    }),
  ).filter(({ rule }) => rule.title);
}

// A stop is always worth trying on a loop whose state is unknown. So is a reset of a dead worker.
export function isAllowed({ effect, modes, during_procedure }, status, silent) {
  if (silent) return effect === "stops" || (!status.alive && effect === "changes" && during_procedure);
  return modes.includes(status.mode) && (during_procedure || !status.procedure);
}

// Shows how a procedure ends, so that a step which made things worse is no success.
async function follow(loop, reply, effect) {
  let status = effect === "reads" ? null : await read(`api/loops/${encodeURIComponent(loop)}`);
  const started = status?.procedure || (effect === "writes" && status?.outcome);
  toast(`${loop}: ${reply.message || "done"}`, started ? "pending" : "good");
  if (!started) return;
  while (!status || status.procedure) {
    await sleep(300);
    status = await read(`api/loops/${encodeURIComponent(loop)}`);
  }
  toast(`${loop}: ${status.outcome?.message ?? status.reason}`, status.outcome?.ok ? "good" : "bad");
}

async function send(loop, action, body) {
  toast(`${loop}: sent; waiting for the service's answer`, "pending");
  const reply = await post(loop, action, body);
  if (reply.needs_confirmation) hideToast();
  return reply;
}

// Shows a move's figures until the operator accepts fresh ones. Null if they cancel.
async function confirmed(loop, title, action, body) {
  const note = input({ maxLength: 200, name: "why" });
  for (;;) {
    const reply = await send(loop, action, { ...body, ask: true });
    if (!reply.needs_confirmation) return reply;
    const shownMs = performance.now();
    const fields = [el("p", reply.message), el("label", "Note for the record (optional)", note)];
    if (!(await ask(`${title}: “${loop}”?`, fields, "Confirm"))) return null;
    if (performance.now() - shownMs < FIGURES_LAST_MS) return send(loop, action, { ...body, why: note.value, confirm: true });
  }
}

// Asks for the fields that `given` leaves open, unless it is `complete`, and gives the reply.
export async function request(loop, { action, rule, schema, given }, { title = rule.title, complete = false } = {}) {
  if (rule.effect === "stops") cancelDialog();
  const { mode } = latest().statuses[loop];
  if (!(await unlocked())) return null;
  let body = given;
  let reply;
  if (rule.effect !== "stops") {
    const fields = form({ schema, rule, given });
    // A change that has no figures to confirm, such as forgetting, must not take one stray click.
    const unasked = rule.effect !== "reads" && !("ask" in schema.properties);
    if (!complete && (fields.elements.length || unasked)) {
      const intro = el("p", plain(schema.description));
      if (!(await ask(`${title}: “${loop}”`, [intro, fields.elements], unasked ? "Confirm" : "Next"))) return null;
      body = { ...fields.read(), ...given };
    }
    // Another console may change the mode while a dialog is open here.
    body = { ...body, if_mode: mode };
  }
  if (rule.effect !== "stops" && rule.effect !== "reads" && "ask" in schema.properties) reply = await confirmed(loop, title, action, body);
  else reply = await send(loop, action, body);
  if (reply?.ok) follow(loop, reply, rule.effect);
  else if (reply) toast(`${loop}: ${reply.message}`, "bad");
  return reply;
}

// A command with all its fields.
export function command(loop, action, given, title) {
  const entry = requests(latest().layouts[loop]).find((one) => one.action === action);
  return request(loop, { ...entry, given }, { title, complete: true });
}

export function stop(loop) {
  return request(loop, { action: "mode", rule: { effect: "stops" }, given: { mode: "shadow" } });
}

export const setEnabled = (loop, device, enabled) =>
  command(loop, "adjust", { enabled: { [device]: enabled } }, `${enabled ? "Unmask" : "Mask"} ${device}`);

// A device that the guard or the controller left out can still be masked for good.
export const toggleMask = (status, device) => setEnabled(status.name, device, status.excluded[device] === "operator");
