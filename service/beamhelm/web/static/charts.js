// uPlot in the dashboard's dress. Series differ by dash or marker as well as by colour.

import { el, setText, tile } from "./dom.js";
import { clock, tick } from "./format.js";

export const INK = { blue: "#56b4e9", amber: "#f0b429", green: "#35c48d", red: "#ff6b5e", grey: "#9fb0c3" };
export const PALETTE = ["#56b4e9", "#f0b429", "#35c48d", "#e08ac2", "#ff8a50", "#d9e2ec"];

const FONT = "12px system-ui, sans-serif";
const GRID = { stroke: "#232e3c", width: 1 };
const ticks = (_, values) => values.map((value) => (value == null ? "" : tick(value)));

export function axis(label, more = {}) {
  const type = { font: FONT, labelFont: FONT, stroke: INK.grey, labelSize: 16, gap: 3 };
  return { label, ...type, grid: GRID, ticks: { ...GRID, size: 4 }, values: ticks, space: 22, size: 46, ...more };
}

export const line = (stroke, more = {}) => ({ stroke, width: 1.5, points: { show: false }, ...more });

export function key(symbol, label, colour) {
  const element = el("span.key", `${symbol} ${label}`);
  element.style.color = colour;
  return element;
}

// A tile with a plot that fills it. `describe(index)` gives the text shown under the pointer.
export function chart(title, keys, options, { describe, click } = {}) {
  const [box, note] = [el("div.plot"), el("span.note")];
  const element = tile([el("span", title), ...keys, note], box);
  let resting = "";
  const annotate = ({ cursor: { idx } }) => setText(note, (idx != null && describe?.(idx)) || resting);
  const cursor = { y: false, drag: { x: false, y: false }, points: { show: false } };
  const hooks = { setCursor: [annotate], ...options.hooks };
  const frame = { width: 200, height: 100, legend: { show: false }, padding: [8, 14, 0, 0] };
  const plot = new uPlot({ ...frame, cursor, ...options, hooks }, options.series.map(() => []), box);
  const sizer = new ResizeObserver(([{ contentRect: { width, height } }]) => {
    if (box.isConnected) return plot.setSize({ width, height });
    sizer.disconnect();
    plot.destroy();
  });
  sizer.observe(box);
  if (click) {
    plot.over.classList.add("clickable");
    plot.over.addEventListener("click", () => plot.cursor.idx != null && click(plot.cursor.idx));
  }

  function draw(data, text = "") {
    resting = text;
    plot.setData(data);
    annotate(plot);
  }
  return { element, draw, plot };
}

// The x axis and scale of a row of devices, numbered from one.
export const byDevice = (label, count) => ({
  axis: axis(label, { size: 22, space: 50, incrs: [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000] }),
  scale: { time: false, range: [0.5, count + 0.5] },
});

const LOG_SCALE = { distr: 3, range: (_, min, max) => (max > 0 ? [min / 1.6, max * 1.6] : [1, 10]) };
const LOG_AXIS = {
  size: 52,
  filter: (_, splits) => splits,
  splits(plot, _, min, max) {
    const decadePx = plot.bbox.height / uPlot.pxRatio / Math.log10(max / min);
    const steps = decadePx > 150 ? [1, 1.5, 2, 3, 5, 7] : decadePx > 55 ? [1, 2, 5] : [1];
    const first = Math.floor(Math.log10(min));
    const decades = Array.from({ length: Math.ceil(Math.log10(max)) - first }, (_, i) => 10 ** (first + i));
    return decades.flatMap((decade) => steps.map((step) => step * decade)).filter((v) => v >= min && v <= max);
  },
};

// Shades the times when the loop was closed.
function shadeClosed(plot, points) {
  const { ctx, bbox } = plot;
  const x = (point) => Math.max(bbox.left, plot.valToPos(point.wall_s, "x", true));
  ctx.save();
  ctx.fillStyle = "rgba(53, 196, 141, 0.1)";
  ctx.beginPath();
  for (let i = 1; i < points.length; i++) {
    if (points[i].mode === "closed") ctx.rect(x(points[i - 1]), bbox.top, x(points[i]) - x(points[i - 1]), bbox.height);
  }
  ctx.fill();
  ctx.restore();
}

// `curves` are {label, read(point), dash}. A logarithmic axis leaves out what is not positive.
export function trendChart(title, yLabel, curves, { log = false } = {}) {
  let points = [];
  const colour = (i) => PALETTE[i % PALETTE.length];
  const labelled = curves.map((curve, i) => curve.label && key(curve.dash ? "┅" : "━", curve.label, colour(i)));
  const times = { size: 22, space: 80, values: (_, values) => values.map(clock) };
  const recent = (_, min, max) => (max == null ? [null, null] : [Math.min(min, max - 60), max]);
  const { element, draw } = chart(title, [...labelled, key("▒", "closed", INK.green)], {
    scales: { x: { range: recent }, y: log ? LOG_SCALE : {} },
    axes: [axis(null, times), axis(yLabel, log ? LOG_AXIS : {})],
    series: [{}, ...curves.map(({ dash }, i) => line(colour(i), { dash }))],
    hooks: { drawClear: [(plot) => shadeClosed(plot, points)] },
  });
  const usable = (value) => (Number.isFinite(value) && (!log || value > 0) ? value : null);

  function take(newPoints) {
    points = newPoints;
    draw([points.map((p) => p.wall_s), ...curves.map(({ read }) => points.map((p) => usable(read(p))))]);
  }
  return { element, take };
}

// Marks masked devices with a red band and a cross.
export function markMasked(plot, indices) {
  const { ctx, bbox } = plot;
  const pixel = uPlot.pxRatio;
  ctx.save();
  Object.assign(ctx, { font: `bold ${13 * pixel}px sans-serif`, textAlign: "center", textBaseline: "top" });
  for (const index of indices) {
    const x = plot.valToPos(index + 1, "x", true);
    ctx.fillStyle = "rgba(255, 107, 94, 0.25)";
    ctx.fillRect(x - 2 * pixel, bbox.top, 4 * pixel, bbox.height);
    ctx.fillStyle = INK.red;
    ctx.fillText("✕", x, bbox.top);
  }
  ctx.restore();
}
