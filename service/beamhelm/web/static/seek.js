// A seek loop: the cost that it minimises, and the knobs that it turns.

import { actuatorChart, pick } from "./actuators.js";
import { trendChart } from "./charts.js";
import { el, fill, tile } from "./dom.js";
import { number, tick } from "./format.js";
import { followTrend } from "./service.js";

function row([{ name, unit, scale }, value, low, high]) {
  const limits = low == null ? "" : `${tick(low / scale)} … ${tick(high / scale)}`;
  const reading = number(value == null ? null : value / scale, 5);
  return el("tr", el("th", name), el("td.value", reading), el("td", unit), el("td.interval", limits));
}

export function seekView(name, layout) {
  const trend = trendChart("Cost", "cost, in its PV's unit", [{ read: (point) => point.cost }], { log: true });
  const knobs = actuatorChart("Knobs", "knob", pick(layout.actuators));
  const body = el("tbody");
  const table = tile("Setpoints, their limits, and readings", el("div.scroll", el("table", body)));
  const element = el("div.stack", trend.element, el("div.beside", knobs.element, table));
  followTrend(element, name, trend.take);

  function update(status) {
    const rows = [
      ...layout.actuators.map((knob, i) => [knob, status.setpoints[i], status.low[i], status.high[i]]),
      ...layout.sensors.map((sensor, i) => [{ ...sensor, name: `${sensor.name} PV` }, status.sensors[i]]),
    ];
    knobs.update(status);
    fill(body, rows, (all) => all.map(row));
  }
  return { element, update };
}
