// uPlot charts in the dashboard's style. Series differ by dash or marker as well as by colour.

import { el, setText, tile } from "./dom.js";
import { clock, moment, number, tick } from "./format.js";
import { sheet, tools } from "./saving.js";

export const INK = { blue: "#56b4e9", amber: "#f0b429", green: "#35c48d", red: "#ff6b5e", grey: "#9fb0c3" };
export const PALETTE = ["#56b4e9", "#f0b429", "#35c48d", "#e08ac2", "#ff8a50", "#d9e2ec"];

// Text grows with the screen, and the axes with it.
export const em = (count) => count * parseFloat(getComputedStyle(document.documentElement).fontSize);
export const TIME = "Unix time (s)";
const GRID = { stroke: "#232e3c", width: 1 };
const ticks = (_, values) => values.map((value) => (value == null ? "" : tick(value)));

// Wide enough for its longest label.
const fitted = (_, values) => em(0.8 + 0.56 * Math.max(3, ...(values ?? []).map((text) => text.length)));

export function axis(label, more = {}) {
  const font = `${em(0.88)}px system-ui, sans-serif`;
  const type = { font, labelFont: font, stroke: INK.grey, labelSize: em(1.2), gap: 3 };
  return { label, ...type, grid: GRID, ticks: { ...GRID, size: 4 }, values: ticks, space: em(1.6), size: fitted, ...more };
}

export const xAxis = (label, more = {}) => axis(label, { size: em(1.6), space: em(4.5), ...more });

export const line = (stroke, more = {}) => ({ stroke, width: em(0.11), points: { show: false }, ...more });

export function key(symbol, label, colour) {
  const element = el("span.key", `${symbol} ${label}`);
  element.style.color = colour;
  return element;
}

const valuesAt = (index, columns) =>
  columns.map(([label, values]) => (label === TIME ? moment(values[index]) : `${label} ${number(values[index], 5)}`)).join(" · ");

// A tile with a plot that fills it. `describe(index)` gives the text shown under the pointer, and
// `names` label the rows of its CSV file. Each series that has a `label` is a column there.
export function chart(title, keys, options, { describe = valuesAt, click, names } = {}) {
  const [box, note] = [el("div.plot"), el("span.note")];
  const labelled = () => options.series.flatMap(({ label }, i) => (label ? [[label, plot.data[i]]] : []));
  const saved = tools(() => element, { title: () => title, picture, rows });
  const element = tile([el("span", title), ...keys, note, saved], box);
  let resting = "";

  function picture() {
    const { canvas: drawn } = plot.ctx;
    const top = em(2) * uPlot.pxRatio;
    const legend = keys.filter(Boolean).map((one) => one.textContent);
    const { canvas, pen } = sheet([title, ...legend].join("   "), drawn.width, drawn.height, top);
    pen.drawImage(drawn, 0, top);
    return canvas;
  }

  function rows() {
    const columns = [...(names ? [["name", names]] : []), ...labelled()];
    return [columns.map(([label]) => label), ...plot.data[0].map((_, i) => columns.map(([, values]) => values[i]))];
  }
  const annotate = ({ cursor: { idx } }) => setText(note, (idx != null && describe(idx, labelled())) || resting);
  const cursor = { y: false, drag: { x: false, y: false }, points: { show: false } };
  const hooks = { setCursor: [annotate], ...options.hooks };
  const frame = { width: 200, height: 100, legend: { show: false }, padding: [em(0.6), em(2), 0, 0] };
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
  axis: xAxis(label, { incrs: [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000] }),
  scale: { time: false, range: [0.5, count + 0.5] },
});

export const LOG_SCALE = { distr: 3, range: (_, min, max) => (max > 0 ? [min / 1.6, max * 1.6] : [1, 10]) };
export const LOG_AXIS = {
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
    if (points[i].mode === "closed" && points[i - 1].mode) ctx.rect(x(points[i - 1]), bbox.top, x(points[i]) - x(points[i - 1]), bbox.height);
  }
  ctx.fill();
  ctx.restore();
}

// A point with no values wherever the next came more than `longestS` later, so that no line
// bridges a time of which nothing is known.
export const withGaps = (points, longestS) =>
  points.flatMap((point, i) => (point.wall_s - points[i - 1]?.wall_s > longestS ? [{ wall_s: point.wall_s - longestS / 2 }, point] : [point]));

export const timeAxis = (show = clock) => xAxis(null, { space: em(9), values: (_, values) => values.map(show) });

// `curves` are {label, read(point), dash}. A logarithmic axis leaves out what is not positive.
export function trendChart(title, yLabel, curves, { log = false, periodS = 0 } = {}) {
  let points = [];
  const colour = (i) => PALETTE[i % PALETTE.length];
  const labelled = curves.map((curve, i) => curve.label && key(curve.dash ? "┅" : "━", curve.label, colour(i)));
  const recent = (_, min, max) => (max == null ? [null, null] : [Math.min(min, max - 60), max]);
  const { element, draw } = chart(title, [...labelled, key("▒", "closed", INK.green)], {
    scales: { x: { range: recent }, y: log ? LOG_SCALE : {} },
    axes: [timeAxis(), axis(yLabel, log ? LOG_AXIS : {})],
    series: [{ label: TIME }, ...curves.map(({ dash, label = title }, i) => line(colour(i), { dash, label }))],
    hooks: { drawClear: [(plot) => shadeClosed(plot, points)] },
  });
  const usable = (value) => (Number.isFinite(value) && (!log || value > 0) ? value : null);

  function take(newPoints) {
    points = withGaps(newPoints, 3 + 2 * periodS);
    const values = ({ read }) => points.map((point) => (point.mode ? usable(read(point)) : null));
    draw([points.map((point) => point.wall_s), ...curves.map(values)]);
  }
  return { element, take };
}

// Marks masked devices with a red band and a cross.
export function markMasked(plot, indices) {
  const { ctx, bbox } = plot;
  const pixel = uPlot.pxRatio;
  ctx.save();
  Object.assign(ctx, { font: `bold ${em(0.93) * pixel}px sans-serif`, textAlign: "center", textBaseline: "top" });
  for (const index of indices) {
    const x = plot.valToPos(index + 1, "x", true);
    ctx.fillStyle = "rgba(255, 107, 94, 0.25)";
    ctx.fillRect(x - 2 * pixel, bbox.top, 4 * pixel, bbox.height);
    ctx.fillStyle = INK.red;
    ctx.fillText("✕", x, bbox.top);
  }
  ctx.restore();
}
