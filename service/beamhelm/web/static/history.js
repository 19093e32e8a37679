// What lasts across restarts: any published number's trend, and the loop's events.

import { INK, TIME, axis, chart, key, line, timeAxis } from "./charts.js";
import { button, chooser, el, fill, input, remembered, setText, tile } from "./dom.js";
import { moment, unitFor } from "./format.js";
import { event } from "./panel.js";
import { latest, read, repeat, resource } from "./service.js";

const SPANS_S = { "10 min": 600, hour: 3600, shift: 8 * 3600, day: 86400, week: 7 * 86400, month: 31 * 86400 };
const KINDS = { all: "", commands: "command", trips: "trip", warnings: "warning" };
const PAGE = 200;

const query = (loop, path, fields) =>
  read(resource(loop, `${path}?${new URLSearchParams(Object.entries(fields).filter(([, value]) => value !== ""))}`));

function trendChart(name, unit, range) {
  const edge = (label) => line("transparent", { label: `${label} ${unit}`.trim() });
  const keys = [key("━", "mean", INK.blue), key("▒", "min to max", INK.grey), key("▒", "90% interval", INK.blue)];
  return chart(name, keys, {
    scales: { x: { range } },
    axes: [timeAxis(moment), axis(unit)],
    series: [
      { label: TIME },
      line(INK.blue, { label: `mean ${unit}`.trim(), points: { fill: INK.blue } }),
      ...["max", "min", "high", "low"].map(edge),
    ],
    bands: [
      { series: [2, 3], fill: "rgba(159, 176, 195, 0.2)" },
      { series: [4, 5], fill: "rgba(86, 180, 233, 0.25)" },
    ],
  });
}

export function trendsView(loop) {
  const memory = remembered(`${loop} trend`, "");
  const [options, shown] = [Object.assign(el("datalist"), { id: "series" }), el("div.stack")];
  const field = input({ placeholder: memory.get(), ariaLabel: "Quantity", onchange: choose });
  const span = chooser(`${loop} span`, Object.keys(SPANS_S), "hour", refresh);
  const element = el("div.history", tile([el("span", "Trend of"), field, options, span.element]), shown);
  let keys = [];
  let plot = {};
  let times = [0, 1];
  field.setAttribute("list", options.id);

  // The field is emptied, since a browser offers only the choices that match its text.
  function choose() {
    const typed = field.value.trim().toLowerCase();
    const found = keys.find((one) => one.toLowerCase() === typed) ?? keys.find((one) => one.toLowerCase().includes(typed));
    memory.set(found ?? field.value);
    field.value = "";
    refresh();
  }

  async function refresh() {
    if (!keys.length) {
      keys = ((await read(resource(loop, "series"))) ?? []).map((one) => one.key);
      options.replaceChildren(...keys.map((one) => new Option(one)));
    }
    const name = (field.placeholder = memory.get() || (keys.find((one) => one.startsWith("rms:")) ?? keys[0] ?? ""));
    const nowS = latest().statuses[loop].wall_s || Date.now() / 1000;
    const since_s = nowS - SPANS_S[span.value()];
    const trend = name && (await query(loop, "series/trend", { key: name, since_s }));
    if (name !== field.placeholder) return;
    if (!trend?.wall_s.length) {
      plot = {};
      return shown.replaceChildren(tile(`There is no trend of “${name}” in this time`));
    }
    const prefixed = unitFor(Math.max(...trend.mean.map(Math.abs)) / trend.scale, trend.unit);
    if (plot.name !== name || plot.unit !== prefixed.unit) {
      plot = { name, unit: prefixed.unit, ...trendChart(name, prefixed.unit, () => times) };
      shown.replaceChildren(plot.element);
    }
    times = [since_s, Math.max(nowS, trend.wall_s.at(-1))];
    const scaled = (values) => values.map((one) => (one == null ? null : one / trend.scale / prefixed.scale));
    plot.draw([trend.wall_s, ...["mean", "max", "min", "high", "low"].map((column) => scaled(trend[column]))]);
  }
  repeat(element, refresh, 5000);
  return { element, neverStale: true };
}

export function historyView(loop) {
  const [list, note] = [el("ul.events"), el("small")];
  const search = input({ type: "search", placeholder: "Search", ariaLabel: "Search the history", oninput: restart });
  const kind = chooser(`${loop} events`, Object.keys(KINDS), "all", restart);
  const older = button("Older", () => ((limit = Math.min(limit + PAGE, 5000)), refresh()));
  const element = el("div.history.events-only", tile([el("span", "History"), search, kind.element, note], list, older));
  let limit = PAGE;
  let asked = 0;

  function row(found) {
    const element = event(found, found.count > 1 ? `${found.count} times, until ${moment(found.last_s)}` : "");
    const href = resource(loop, `report?at_s=${found.wall_s}`);
    if (found.kind === "trip") element.append(Object.assign(el("a", "Post-mortem"), { href, target: "_blank" }));
    return element;
  }

  function restart() {
    limit = PAGE;
    refresh();
  }

  async function refresh() {
    const turn = ++asked;
    const events = await query(loop, "history", { search: search.value, kind: KINDS[kind.value()], limit });
    if (turn !== asked) return;
    setText(note, events ? (events.length ? "" : "Nothing matches") : "The history cannot be read just now");
    older.hidden = !(events?.length >= limit);
    if (events) fill(list, events, (all) => all.map(row));
  }
  repeat(element, refresh, 2000);
  return { element, neverStale: true };
}
