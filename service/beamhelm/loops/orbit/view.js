// An orbit loop: both planes along the ring, the correctors, and the rms trend.

import { actuatorChart, maskedIndices, pick } from "../static/actuators.js";
import { INK, axis, byDevice, chart, key, line, markMasked, trendChart } from "../static/charts.js";
import { toggleMask } from "../static/commands.js";
import { el } from "../static/dom.js";
import { quantity } from "../static/format.js";
import { referenceButton } from "../static/reference.js";
import { followTrend, latest } from "../static/service.js";

const PLANES = { x: "Horizontal", y: "Vertical" };

// A symmetric range that grows at once but shrinks reluctantly, so that noise does not shake it.
function steadyRange() {
  let limit = 1;
  return (_, min, max) => {
    const needed = Math.max(Math.abs(min), Math.abs(max), 1);
    if (needed > limit || needed < 0.4 * limit) {
      const decade = 10 ** Math.floor(Math.log10(needed));
      limit = [1.5, 2, 3, 5, 7.5, 10, 15].map((step) => step * decade).find((end) => end > 1.05 * needed);
    }
    return [-limit, limit];
  };
}

function planeChart(plane, bpms, reference) {
  let status;
  const x = byDevice("BPM, in ring order", bpms.length);
  const keys = [
    key("●", "measured", INK.blue),
    key("━", "golden", INK.amber),
    key("┅", "predicted", INK.grey),
    key("┄", "reference", INK.green),
    key("✕", "left out", INK.red),
  ];
  const dots = { show: bpms.length <= 400, size: 5, fill: INK.blue };
  const options = {
    scales: { x: x.scale, y: { range: steadyRange() } },
    axes: [x.axis, axis(`${plane} (µm)`)],
    series: [
      {},
      line(INK.amber, { label: "golden (µm)" }),
      line(INK.grey, { label: "predicted (µm)", dash: [4, 4] }),
      line(INK.green, { label: "reference (µm)", dash: [1, 3] }),
      line(INK.blue, { label: "measured (µm)", points: dots }),
    ],
    hooks: { draw: [(plot) => markMasked(plot, maskedIndices(bpms, status))] },
  };

  function describe(index) {
    const { name, row } = bpms[index];
    const why = status.masked[name];
    const reading = `${name}: ${quantity(status.sensors[row], "m")}${why ? ` (${why})` : ""}`;
    return `${reading} · click to ${status.excluded[name] === "operator" ? "unmask" : "mask"}`;
  }
  const names = bpms.map(({ name }) => name);
  const click = (index) => toggleMask(status, bpms[index].name);
  const { element, draw } = chart(`${PLANES[plane]} orbit`, keys, options, { describe, click, names });
  element.dataset.plane = plane;

  function update(newStatus) {
    status = newStatus;
    const masked = new Set(maskedIndices(bpms, status));
    const microns = (list) => bpms.map(({ row }, i) => (list[row] == null || masked.has(i) ? null : 1e6 * list[row]));
    const curves = [status.target, status.predicted, reference()?.sensors ?? [], status.sensors].map(microns);
    draw([bpms.map((_, index) => index + 1), ...curves], `rms ${quantity(status.rms_m[plane], "m")}`);
  }
  return { element, update };
}

export default function (name, layout) {
  const planes = (devices, make) =>
    Object.keys(PLANES)
      .map((plane) => [plane, pick(devices, (device) => device.plane === plane)])
      .flatMap(([plane, picked]) => (picked.length ? [make(plane, picked)] : []));
  const reference = referenceButton(name, ({ sensors }) => ({ sensors }));
  const orbits = planes(layout.sensors, (plane, bpms) => planeChart(plane, bpms, reference.value));
  orbits[0].element.querySelector("h2 > span").after(reference.element);
  const correctors = planes(layout.actuators, (plane, picked) =>
    actuatorChart(`${PLANES[plane]} correctors`, "corrector", picked),
  );
  const curves = [
    { label: "x", read: (point) => 1e6 * point.rms_m.x },
    { label: "y", read: (point) => 1e6 * point.rms_m.y, dash: [6, 3] },
  ];
  const trend = trendChart("Orbit rms", "rms (µm)", curves, { log: true, periodS: latest().statuses[name].period_s });
  const elements = (charts) => charts.map((one) => one.element);
  const element = el("div.stack", elements(orbits), el("div.beside", elements([...correctors, trend])));
  followTrend(element, name, trend.take);
  return { element, update: (status) => [...orbits, ...correctors].forEach((one) => one.update(status)) };
}
