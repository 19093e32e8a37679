// A latent loop: the cameras against the model, one place's phase space, and the tracker's course.

import { INK, axis, chart, key, line, trendChart } from "./charts.js";
import { button, el, tile } from "./dom.js";
import { gallery } from "./pictures.js";
import { quantityTable } from "./quantities.js";
import { followTrend } from "./service.js";

const TRACED = 12;

function profileChart(place) {
  const edge = line("transparent");
  const { element, draw } = chart("Current profile", [key("▒", "90% interval", INK.blue)], {
    scales: { x: { time: false } },
    axes: [axis("z (µm)", { size: 22, space: 60 }), axis("current (kA)")],
    series: [{}, edge, edge, line(INK.blue)],
    bands: [{ series: [1, 2], fill: "rgba(86, 180, 233, 0.25)" }],
  });

  function update({ estimate }) {
    const z = estimate?.quantities[`${place()}:z`]?.value ?? [];
    const { high, low, value } = estimate?.quantities[`${place()}:current_profile`] ?? {};
    const kiloamps = (amps) => z.map((_, index) => (amps ? amps[index] / 1e3 : null));
    draw([z.map((metres) => 1e6 * metres), ...[high, low, value].map(kiloamps)], place());
  }
  return { element, update };
}

export function latentView(name, layout) {
  let chosen = layout.places.at(-1) ?? "";
  const place = () => chosen;
  const cameras = gallery(name, () => "", "No camera has given a usable frame yet.");
  const projections = gallery(name, place, "There is no estimate yet.");
  const choices = layout.places.map((one) => button(one, () => choose(one)));
  const mark = () => choices.forEach((choice, i) => (choice.ariaPressed = String(layout.places[i] === chosen)));

  function choose(one) {
    chosen = one;
    mark();
    projections.element.replaceChildren();
    projections.refresh();
  }
  mark();

  const components = Array.from({ length: Math.min(layout.quantities.latent.length, TRACED) }, (_, i) => ({
    read: (point) => [point.latent].flat()[i],
    dash: i >= TRACED / 2 ? [6, 3] : undefined,
  }));
  const trends = [
    trendChart("Latent trajectory", "components (no unit)", components),
    trendChart("Residual", "residual (no unit)", [{ read: (point) => point.residual }], { log: true }),
  ];
  const parts = [quantityTable("Beam", layout, place), profileChart(place)];
  const element = el(
    "div.latent",
    tile("Cameras: measured and predicted (z, E)", cameras.element),
    tile([el("span", "Projections at"), el("span.choices", choices)], projections.element),
    parts[0].element,
    el("div.beside", [...trends, parts[1]].map((one) => one.element)),
  );
  followTrend(element, name, (points) => trends.forEach((trend) => trend.take(points)));

  function update(status) {
    element.classList.toggle("doubted", Boolean(status.estimate?.stale || status.estimate?.alarm));
    parts.forEach((part) => part.update(status));
  }
  return { element, update };
}
