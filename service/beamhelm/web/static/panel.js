// The side panel of the selected loop: controls, conditions, masks, changes and events.

import { isWriting } from "./cards.js";
import { command, isAllowed, request, requests, setEnabled } from "./commands.js";
import { button, el, fill, input, tile } from "./dom.js";
import { moment, quantity, tick } from "./format.js";

const LEVELS = { info: "·", warning: "▲", error: "✕" };
const LISTED = 50;
// More devices than this with one cause, as after a beam loss, are folded into one line.
const UNFOLDED = 12;

// A loop that waits for a person is offered everything that it would take.
function isUseful({ button_in, effect }, status, silent) {
  const waiting = silent || status.alarm || (status.obstacle && status.warnings.length);
  return Boolean(waiting || button_in.includes(status.mode) || (effect === "stops" && isWriting(status)));
}

// The requests that the table of commands marks for a button of their own.
function controls(name, layout) {
  const entries = requests(layout).filter(({ rule }) => rule.button_in.length);
  return entries.map((entry) => ({
    element: button(entry.rule.title, () => request(name, entry, { complete: true })),
    enabled: (status, silent) => isAllowed(entry.rule, status, silent) && isUseful(entry.rule, status, silent),
  }));
}

function facts(s) {
  const rows = [
    ["State", s.reason],
    ["Preset", s.preset],
    ["Acting", [s.actor, s.why].filter(Boolean).join(": ")],
    ["Procedure", s.procedure && `${s.procedure}, ${(100 * (s.progress ?? 0)).toFixed(0)}% done`],
    ["Outcome", !s.procedure && s.outcome && `${s.outcome.ok ? "✓" : "✕"} ${s.outcome.message}`],
    ["Candidate", s.candidate && comparison(s.candidate)],
    ["Tick", `${quantity(s.timings_s.total, "s", 3)} of ${quantity(s.period_s, "s", 3)}, ${s.missed_deadlines} missed`],
    ["Writes", `${s.writes} in ${s.ticks} ticks`],
    ["Last trip", s.mode !== "tripped" && s.last_trip && `${moment(s.last_trip.wall_s)} ${s.last_trip.message}`],
  ];
  return rows.filter(([, text]) => text);
}

function comparison({ controller, predicted_rms_m, active_predicted_rms_m }) {
  const [theirs, ours] = [predicted_rms_m, active_predicted_rms_m].map((m) => quantity(m, "m", 3));
  return `${controller} predicts ${theirs} rms, against ${ours}`;
}

function condition({ kind, pv, rule, value, ok }) {
  const [state, style] = ok ? ["✓ ok", "good"] : kind === "hold" ? ["❚❚ hold", "warn"] : ["✕ failed", "bad"];
  const reading = value == null ? "unreadable" : tick(Number(value.toPrecision(4)));
  return el("li", el(`b.${style}`, state), el("span", `${pv} `, el("small", `${kind} ${rule}`)), el("data", reading));
}

function maskByName(name, layout) {
  const devices = [...layout.sensors, ...layout.actuators].map((device) => device.name);
  const options = el("datalist", devices.map((device) => new Option(device)));
  const field = input({ placeholder: "Device name or pattern", required: true });
  const form = el("form.row", field, options, el("button", "Mask"));
  options.id = "devices";
  field.setAttribute("list", options.id);
  field.ariaLabel = "Device to mask";
  form.onsubmit = (event) => {
    event.preventDefault();
    setEnabled(name, field.value.trim(), false);
    form.reset();
  };
  return form;
}

function change(loop, { what, value, configured, wall_s, origin, by, why }) {
  const history = [moment(wall_s), by, origin, why].filter(Boolean).join(" · ");
  const [, device] = what.match(/^enabled (.*)$/s) ?? [];
  const text = device ? `${device} is ${value === "true" ? "unmasked" : "masked"}` : `${what}: ${value} (configured: ${configured})`;
  const undo = button("Undo", () => command(loop, "revert", { keys: [what] }, `Undo ${text}`));
  return el("li", el("span", text, el("small.line", history)), undo);
}

export function event({ wall_s, level, message, origin, by }, note = "") {
  const text = el("span", `${message} `, el("small", [by, origin, note].filter(Boolean).join(" · ")));
  return el(`li.${level}`, el("time", moment(wall_s)), el("b", LEVELS[level]), text);
}

// At most LISTED rows, and a count of the rest.
const listing = (items, row) => [
  ...items.slice(0, LISTED).map(row),
  items.length > LISTED && el("li", el("small", `and ${items.length - LISTED} more`)),
];

// Every device that is left out, with a button where an operator can change that.
function masks({ name, masked, excluded }, maskable) {
  const groups = new Map();
  for (const [device, why] of Object.entries(masked)) groups.set(why, [...(groups.get(why) ?? []), device]);

  function row(device) {
    const unmask = excluded[device] === "operator";
    const action = maskable.has(device) && button(unmask ? "Unmask" : "Mask", () => setEnabled(name, device, unmask));
    return el("li", el("b.warn", "✕"), el("span", `${device} `, el("small", masked[device])), action);
  }
  return [...groups].flatMap(([why, devices]) =>
    devices.length > UNFOLDED
      ? el("li", el("details", el("summary", `${devices.length} devices: ${why}`), el("ul", devices.map(row))))
      : devices.map(row),
  );
}

export function createPanel(name, layout) {
  const buttons = controls(name, layout);
  const [summary, conditions, masked, missing] = [el("dl"), el("ul"), el("ul.short.masked"), el("ul.short")];
  const [changes, events] = [el("ul.short"), el("ul.events")];
  const maskable = new Set(layout.actuators.length ? [...layout.sensors, ...layout.actuators].map((one) => one.name) : []);
  const revert = button("Undo all", () => command(name, "revert", {}, "Undo every change"));
  const tiles = {
    controls: tile(`Loop ${name}`, el("div.controls", buttons.map((one) => one.element)), summary),
    conditions: tile("Permits and holds", conditions),
    missing: tile("Not connected", missing),
    events: tile("Events", events),
    masked: tile("Left out", masked, layout.actuators.length > 0 && maskByName(name, layout)),
    changes: tile("Differs from the configuration", changes, revert),
  };

  function update(status, silent) {
    for (const { element, enabled } of buttons) element.disabled = !enabled(status, silent);
    fill(summary, facts(status), (rows) => rows.flatMap(([term, text]) => [el("dt", term), el("dd", text)]));
    fill(conditions, status.conditions, (all) => (all.length ? all.map(condition) : el("li", el("small", "None"))));
    fill(missing, status.unconnected, (pvs) => listing(pvs, (pv) => el("li", el("b.bad", "✕"), el("span", pv))));
    fill(masked, [status.masked, status.excluded], () => masks(status, maskable));
    fill(changes, status.changes, (all) => all.map((one) => change(name, one)));
    fill(events, status.events, (all) => all.map((one) => event(one)).reverse());
    tiles.missing.hidden = !status.unconnected.length;
    tiles.masked.hidden = !layout.actuators.length && !Object.keys(status.masked).length;
    tiles.changes.hidden = !status.changes.length;
  }
  return { elements: Object.values(tiles), update };
}
