// The response matrix's singular values with the cut, and each mode's gain.

import { INK, LOG_AXIS, LOG_SCALE, axis, chart, key, line, xAxis } from "./charts.js";
import { el } from "./dom.js";

function planeChart(plane) {
  const keys = [key("●", "singular value", INK.blue), key("┅", "cut", INK.red), key("━", "gain", INK.amber)];
  const dots = (colour) => ({ show: true, size: 4, fill: colour });
  return chart(`Modes${plane && ` of ${plane}`}`, keys, {
    scales: { x: { time: false }, y: LOG_SCALE, gain: { range: (_, __, most) => [0, Math.max(1, most)] } },
    axes: [xAxis("mode"), axis("of the largest", LOG_AXIS), axis("gain", { scale: "gain", side: 1, grid: { show: false } })],
    series: [
      { label: "mode" },
      line(INK.blue, { label: "singular value", points: dots(INK.blue) }),
      line(INK.red, { label: "cut", dash: [6, 4] }),
      line(INK.amber, { label: "gain", scale: "gain", points: dots(INK.amber) }),
    ],
  });
}

export function spectrumCharts() {
  const [element, charts] = [el("div.beside.modes"), new Map()];

  function update({ spectrum = {} }) {
    for (const [plane, { singular_values: values, gains, cut }] of Object.entries(spectrum)) {
      if (values.length < 2) continue;
      if (!charts.has(plane)) element.append(charts.set(plane, planeChart(plane)).get(plane).element);
      charts.get(plane).draw([values.map((_, i) => i + 1), values.map((one) => one || null), values.map(() => cut), gains]);
    }
    element.hidden = !charts.size;
  }
  return { element, update };
}
