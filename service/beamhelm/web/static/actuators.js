// Setpoints against their limits. Each is drawn on its own range, since units and limits differ.

import { INK, axis, byDevice, chart, key, markMasked } from "./charts.js";
import { toggleMask } from "./commands.js";
import { number, tick } from "./format.js";

const NEAR_LIMIT = 90;

// The devices that pass `test`, each with its `row` in the lists of a status.
export const pick = (devices, test = () => true) => devices.map((device, row) => ({ ...device, row })).filter(test);

export const maskedIndices = (devices, status) =>
  devices.flatMap((device, index) => (Object.hasOwn(status?.masked ?? {}, device.name) ? [index] : []));

function drawLimits({ ctx, bbox, valToPos }) {
  ctx.save();
  Object.assign(ctx, { strokeStyle: INK.red, lineWidth: uPlot.pxRatio });
  ctx.setLineDash([6, 4]);
  ctx.beginPath();
  for (const limit of [-100, 100]) {
    ctx.moveTo(bbox.left, valToPos(limit, "y", true));
    ctx.lineTo(bbox.left + bbox.width, valToPos(limit, "y", true));
  }
  ctx.stroke();
  ctx.restore();
}

export function actuatorChart(title, noun, devices) {
  let status;
  const x = byDevice(noun, devices.length);
  const bars = (fill) => ({ fill, width: 0, paths: uPlot.paths.bars({ size: [0.7, 60] }), points: { show: false } });
  const options = {
    scales: { x: x.scale, y: { range: [-112, 112] } },
    axes: [x.axis, axis("% of limit", { splits: [-100, -50, 0, 50, 100] })],
    series: [{}, { ...bars(INK.blue), label: "% of limit" }, bars(INK.amber), { label: "setpoint", show: false }],
    hooks: { draw: [drawLimits, (plot) => markMasked(plot, maskedIndices(devices, status))] },
  };

  function describe(index) {
    const { name, row, unit, scale } = devices[index];
    if (status.setpoints[row] == null) return `${name}: unreadable`;
    const limits = [status.low[row], status.high[row]].map((limit) => tick(limit / scale));
    return `${name}: ${number(status.setpoints[row] / scale)} ${unit} (${limits.join(" to ")})`;
  }
  const click = (index) => toggleMask(status, devices[index].name);
  const { element, draw } = chart(title, [key("┅", "limits", INK.red)], options, { describe, click, names: devices.map(({ name }) => name) });

  function update(newStatus) {
    const { setpoints, low, high } = (status = newStatus);
    const used = devices.map(({ row }) =>
      setpoints[row] == null ? null : (100 * (2 * setpoints[row] - low[row] - high[row])) / (high[row] - low[row]),
    );
    const near = used.map((percent) => (Math.abs(percent) >= NEAR_LIMIT ? percent : null));
    const count = near.filter(Boolean).length;
    const note = count ? `▲ ${count} near a limit` : `largest ${Math.max(...used.map(Math.abs)).toFixed(0)}%`;
    const values = devices.map(({ row, scale }) => (setpoints[row] == null ? null : setpoints[row] / scale));
    draw([devices.map((_, index) => index + 1), used, near, values], note);
  }
  return { element, update };
}
