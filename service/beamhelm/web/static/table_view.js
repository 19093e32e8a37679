// The live view of a kind of loop that brings none of its own: readings against their targets,
// setpoints against their limits, and their trends. It is served as views/KIND.js.

import { actuatorChart, pick } from "../static/actuators.js";
import { trendChart } from "../static/charts.js";
import { el, fill, tile } from "../static/dom.js";
import { number, tick, unitFor } from "../static/format.js";
import { followTrend, latest } from "../static/service.js";

const TRENDED = 4;

// The device in the multiple of its unit that suits a value of this size, such as µm for m.
function prefixed(device, size) {
  const { unit, scale } = unitFor(size / device.scale, device.unit);
  return { ...device, unit, scale: scale * device.scale };
}

function row([device, value, ...beside]) {
  const { name, unit, scale } = prefixed(device, Math.max(...beside.map((one) => Math.abs(one ?? 0))) || Math.abs(value ?? 0));
  const shown = (one) => number(one == null ? null : one / scale, 6);
  const aim = beside.filter((one) => one != null).map((one) => tick(one / scale));
  return el("tr", el("th", name), el("td.value", shown(value)), el("td", unit), el("td.interval", aim.join(" … ")));
}

function table(title, heading) {
  const body = el("tbody");
  const head = el("thead", el("tr", el("th"), el("th.value", "now"), el("th"), el("th.interval", heading)));
  return { element: tile(title, el("div.scroll", el("table", head, body))), body };
}

// A sensor has a target if the loop has a setting for it, or one for its only sensor.
function targetOf({ settings }, sensors, index) {
  return settings[`target.${sensors[index].name}`] ?? (sensors.length === 1 ? settings.target : null);
}

export default function (name, layout) {
  const { sensors, actuators } = layout;
  const [readings, setpoints] = [table("Readings", "target"), table("Setpoints", "limits")];
  const knobs = actuatorChart("Range used", "actuator", pick(actuators));
  const scalars = Object.entries(layout.quantities).filter(([key, { length }]) => length === 1 && !key.includes(":"));
  const trends = [
    ...sensors.slice(0, TRENDED).map((device, i) => {
      const sensor = prefixed(device, Math.abs(targetOf(latest().statuses[name], sensors, i) ?? 0));
      const scaled = (value) => (value == null ? null : value / sensor.scale);
      const curves = [
        { label: "reading", read: (point) => scaled(point.sensors?.[i]) },
        { label: "target", read: (point) => scaled(point.settings && targetOf(point, sensors, i)), dash: [6, 3] },
      ];
      return trendChart(sensor.name, sensor.unit, curves, { periodS: latest().statuses[name].period_s });
    }),
    ...scalars.map(([key, { unit }]) =>
      trendChart(`${key}, as the loop judges it`, unit, [{ read: (point) => point[key] }], { periodS: latest().statuses[name].period_s }),
    ),
  ];
  const lower = [readings.element, actuators.length > 0 && [setpoints.element, knobs.element]];
  const element = el("div.stack", el("div.beside", trends.map((one) => one.element)), el("div.beside.tables", lower));
  followTrend(element, name, (points) => trends.forEach((trend) => trend.take(points)));

  function update(status) {
    fill(readings.body, sensors.map((one, i) => [one, status.sensors[i], targetOf(status, sensors, i)]), (all) => all.map(row));
    fill(setpoints.body, actuators.map((one, i) => [one, status.setpoints[i], status.low[i], status.high[i]]), (all) => all.map(row));
    if (actuators.length) knobs.update(status);
  }
  return { element, update };
}
