// A latent loop: the cameras against the model, one place's phase space, and the tracker's course.

import { INK, axis, chart, key, line, trendChart } from "./charts.js";
import { button, el, setText, tile } from "./dom.js";
import { moment } from "./format.js";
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

function trust(estimate) {
  if (!estimate) return ["○ There is no estimate yet", ""];
  const measured = `measured at ${moment(estimate.stamp_s)}`;
  if (estimate.stale) return [`▲ The estimate is STALE: last ${measured}`, "stale"];
  return estimate.alarm ? [`▲ Do not trust the estimate: ${estimate.alarm}`, "alarm"] : [`✓ Tracking, ${measured}`, "ok"];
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
    trendChart("Latent trajectory", "latent (a.u.)", components),
    trendChart("Residual", "fraction", [{ read: (point) => point.residual }], { log: true }),
  ];
  const parts = [quantityTable(layout, place), profileChart(place)];
  const verdict = el("span.trust");
  const element = el(
    "div.latent",
    tile([el("span", "Measured and predicted (z, E)"), verdict], cameras.element),
    tile([el("span", "Projections at"), el("span.choices", choices)], projections.element),
    parts[0].element,
    el("div.beside", [...trends, parts[1]].map((one) => one.element)),
  );
  followTrend(element, name, (points) => trends.forEach((trend) => trend.take(points)));

  function update(status) {
    const [text, state] = trust(status.estimate);
    setText(verdict, text);
    verdict.title = text;
    element.dataset.trust = state;
    parts.forEach((part) => part.update(status));
  }
  return { element, update };
}
