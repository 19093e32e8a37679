// The side panel of the selected loop: controls, conditions, masks, changes and events.

import { isWriting } from "./cards.js";
import { command, setEnabled, stop, toggleMask } from "./commands.js";
import { button, el, fill, tile } from "./dom.js";
import { moment, quantity, tick } from "./format.js";

const LEVELS = { info: "·", warning: "▲", error: "✕" };
const LISTED = 50;

function controls(name, layout) {
  const moves = layout.actuators.length > 0;
  const orbit = moves && layout.sensors.some((sensor) => sensor.plane);
  const idle = (s) => s.mode === "shadow" && !s.procedure;
  const asking = (action, body, accept, title, text) => () =>
    command(name, action, body, { title: `${title} “${name}”?`, text, accept });
  const closing = moves
    ? `Beamhelm will write to ${layout.actuators.length} setpoints until it is stopped.`
    : "Beamhelm will write its estimate to the machine's PVs.";
  const restoring = "The setpoints ramp back to where they were when the loop was last closed.";
  const renewing = "Total travel will be counted afresh from the present setpoints.";
  // Label, when it is offered, when it is enabled, and what it does.
  return [
    ["Close loop", true, idle, asking("mode", { mode: "closed" }, "Close the loop", "Close", closing)],
    ["Shadow", true, (s) => isWriting(s) || s.mode === "off", () => stop(name)],
    ["Off", true, (s) => !["off", "tripped"].includes(s.mode), () => command(name, "mode", { mode: "off" })],
    ["Reset", true, (s) => s.mode === "tripped", () => command(name, "reset")],
    ["Step", moves, idle, asking("step", {}, "Step", "Step", "One guarded correction is written.")],
    ["Restore", moves, idle, asking("restore", {}, "Restore", "Restore", restoring)],
    ["Preview", orbit, (s) => ["shadow", "closed"].includes(s.mode), () => command(name, "preview")],
    ["Renew", moves, (s) => s.mode === "closed", asking("renew", {}, "Renew", "Renew the travel of", renewing)],
  ]
    .filter(([, offered]) => offered)
    .map(([label, , enabled, act]) => ({ element: button(label, act), enabled }));
}

function facts(s) {
  const rows = [
    ["State", s.reason],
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
  const field = Object.assign(el("input"), { placeholder: "Device name", required: true });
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

function change({ what, value, configured, wall_s, origin, why }) {
  const history = [moment(wall_s), origin, why].filter(Boolean).join(" · ");
  return el("li", el("span", `${what}: ${value} (configured: ${configured})`, el("small.line", history)));
}

function event({ wall_s, level, message, origin }) {
  const text = el("span", `${message} `, el("small", origin));
  return el(`li.${level}`, el("time", moment(wall_s)), el("b", LEVELS[level]), text);
}

// At most LISTED rows, and a count of the rest.
const listing = (items, row) => [
  ...items.slice(0, LISTED).map(row),
  items.length > LISTED && el("li", el("small", `and ${items.length - LISTED} more`)),
];

// Operators' masks one by one; the rest by cause, since a lost beam masks every BPM at once.
function masks(status) {
  const causes = new Map([["masked", []]]);
  for (const [device, why] of Object.entries(status.masked)) {
    causes.get(why)?.push(device) ?? causes.set(why, [device]);
  }
  const row = (text, why, action) => el("li", el("b.warn", "✕"), el("span", `${text} `, el("small", why)), action);
  const [[, own], ...automatic] = causes;
  const named = (all) => all.slice(0, 3).join(", ") + (all.length > 3 ? ` and ${all.length - 3} more:` : ":");
  return [
    ...listing(automatic, ([why, devices]) => row(named(devices), why)),
    ...own.map((device) => row(device, "", button("Unmask", () => toggleMask(status, device)))),
  ];
}

export function createPanel(name, layout) {
  const buttons = controls(name, layout);
  const [summary, conditions, masked, missing] = [el("dl"), el("ul"), el("ul.short"), el("ul.short")];
  const [changes, events] = [el("ul.short"), el("ul.events")];
  const question = { title: `Revert “${name}”?`, text: "Every change listed is dropped.", accept: "Revert" };
  const revert = button("Revert to the configuration", () => command(name, "revert", {}, question));
  const tiles = {
    controls: tile(`Loop ${name}`, el("div.controls", buttons.map((one) => one.element)), summary),
    conditions: tile("Permits and holds", conditions),
    missing: tile("Not connected", missing),
    events: tile("Events", events),
    masked: tile("Masked", masked, layout.actuators.length > 0 && maskByName(name, layout)),
    changes: tile("Differs from the configuration", changes, revert),
  };

  function update(status) {
    for (const { element, enabled } of buttons) element.disabled = !enabled(status);
    fill(summary, facts(status), (rows) => rows.flatMap(([term, text]) => [el("dt", term), el("dd", text)]));
    fill(conditions, status.conditions, (all) => (all.length ? all.map(condition) : el("li", el("small", "None"))));
    fill(missing, status.unconnected, (pvs) => listing(pvs, (pv) => el("li", el("b.bad", "✕"), el("span", pv))));
    fill(masked, status.masked, () => masks(status));
    fill(changes, status.changes, (all) => listing(all, change));
    fill(events, status.events, (all) => all.map(event).reverse());
    tiles.missing.hidden = !status.unconnected.length;
    tiles.masked.hidden = !layout.actuators.length && !Object.keys(status.masked).length;
    tiles.changes.hidden = !status.changes.length;
  }
  return { elements: Object.values(tiles), update };
}
