// A latent loop: the cameras against the model, one place's phase space, and the machine's settings.

import { INK, axis, chart, key, line, trendChart, xAxis } from "../static/charts.js";
import { chooser, el, fill, setText, tile } from "../static/dom.js";
import { duration, moment } from "../static/format.js";
import { gallery } from "../static/pictures.js";
import { quantityTable } from "../static/quantities.js";
import { referenceButton } from "../static/reference.js";
import { followTrend, latest } from "../static/service.js";

// Why an instrument's last reading is not current, and how old it is; empty if it is current.
function outdated({ problem, age_s } = {}) {
  return problem ? `${problem}${age_s == null ? "" : `; ${duration(age_s)} old`}` : "";
}

// A current profile against z from its own centroid, which is all that a camera can know.
function centred(quantities, prefix) {
  const [z, profile] = [quantities?.[`${prefix}z`]?.value, quantities?.[`${prefix}current_profile`]];
  if (!z || !profile) return null;
  const sum = (values) => values.reduce((total, one) => total + one, 0);
  const centroid = sum(z.map((one, i) => one * profile.value[i])) / sum(profile.value);
  return { ...profile, z: z.map((one) => 1e6 * (one - centroid)) };
}

function interpolated(grid, z, amps) {
  return grid.map((at) => {
    const i = amps ? z.findIndex((one) => one >= at) : -1;
    return i < 1 ? null : (amps[i - 1] + ((amps[i] - amps[i - 1]) * (at - z[i - 1])) / (z[i] - z[i - 1])) / 1e3;
  });
}

function profileChart(place, directPrefix, reference) {
  const edge = (label) => line("transparent", { label });
  const keys = [key("▒", "model, 90%", INK.blue), key("━", "direct", INK.amber), key("┄", "reference", INK.green)];
  const { element, draw } = chart("Current profile", keys, {
    scales: { x: { time: false } },
    axes: [xAxis("z from the centroid (µm)"), axis("current (kA)")],
    series: [
      { label: "z (µm)" },
      ...[edge("high (kA)"), edge("low (kA)"), line(INK.blue, { label: "model (kA)" })],
      line(INK.amber, { label: "direct (kA)" }),
      line(INK.green, { label: "reference (kA)", dash: [2, 3] }),
    ],
    bands: [{ series: [1, 2], fill: "rgba(86, 180, 233, 0.25)" }],
  });

  function update({ estimate }) {
    const model = centred(estimate?.quantities, `${place()}:`);
    const direct = centred(estimate?.quantities, directPrefix(estimate));
    const kept = centred(reference()?.quantities, model ? `${place()}:` : directPrefix(estimate));
    const grid = (model ?? direct)?.z ?? [];
    const kiloamps = (amps) => grid.map((_, i) => (amps ? amps[i] / 1e3 : null));
    const others = [direct, kept].map((one) => interpolated(grid, one?.z, one?.value));
    draw([grid, ...[model?.high, model?.low, model?.value].map(kiloamps), ...others], place());
  }
  return { element, update };
}

function trust(estimate, hasModel) {
  if (!hasModel) return ["", "ok"];
  if (!estimate?.quantities.residual) return ["○ There is no estimate yet", ""];
  const fitted = `fitted to the pulse of ${moment(estimate.stamp_s)}`;
  if (estimate.stale) return [`▲ The estimate is STALE: last ${fitted}`, "stale"];
  return estimate.alarm ? [`▲ Do not trust the model: ${estimate.alarm}`, "alarm"] : [`✓ Tracking, ${fitted}`, "ok"];
}

export default function (name, layout) {
  const hasModel = layout.places.length > 0;
  const instruments = Object.keys(layout.instruments).filter((one) =>
    Object.keys(layout.quantities).some((quantity) => quantity.startsWith(`${one}:measured:`)),
  );
  const places = chooser(`${name} place`, layout.places, layout.places.at(-1) ?? "", () => projections.restart());
  const chosen = chooser(`${name} instrument`, instruments, instruments.at(-1) ?? "", () => {});
  const reference = referenceButton(name, ({ estimate }) => ({ quantities: estimate?.quantities ?? {} }));
  const values = () =>
    reference.value() && Object.fromEntries(Object.entries(reference.value().quantities).map(([id, { value }]) => [id, value]));

  // Of a current reading that was taken at the chosen place.
  function directPrefix(estimate) {
    const here = instruments.filter((one) => (hasModel ? layout.instruments[one] === places.value() : one === chosen.value()));
    return `${here.find((one) => !estimate?.instruments[one]?.problem)}:measured:`;
  }
  const direct = { title: "direct", read: (id, estimate) => estimate.quantities[directPrefix(estimate) + id]?.value };
  const offset = { title: "from readback", read: (id, estimate) => estimate.quantities[`offset:${id}`]?.value };
  const tables = {
    place: quantityTable(layout, () => `${places.value()}:`, { beside: [direct], reference: values }),
    direct: quantityTable(layout, () => `${chosen.value()}:measured:`, { reference: values }),
    inputs: quantityTable(layout, () => "input:", { beside: [offset], reference: values }),
  };
  const cameras = gallery(name, () => "", "No camera has given a usable frame yet.");
  const projections = gallery(name, places.value, "There is no estimate yet.");
  const profile = profileChart(places.value, directPrefix, reference.value);
  const periodS = latest().statuses[name].period_s;
  const residual = trendChart("Residual", "fraction", [{ read: (point) => point.residual }], { log: true, periodS });
  const [verdict, problems, placeTitle] = [el("span.trust"), el("ul.problems"), el("span")];

  const area = (style, one) => (one.classList.add(style), one);
  const origin = el("small", "z is from the reference particle here, and from the centroid on a camera");
  const element = el(
    "div.latent",
    area("wide", tile([el("span", "Cameras"), reference.element, verdict], problems, area("cameras", cameras.element))),
    hasModel && [
      area("modelled", tile([el("span", "Projections at"), places.element, origin], projections.element)),
      area("modelled", tile(placeTitle, tables.place.element)),
    ],
    el("div.beside", profile.element, hasModel && residual.element),
    instruments.length > 0 && tile([el("span", "Measured directly by"), chosen.element], tables.direct.element),
    hasModel && area("wide", area("modelled", tile("The machine's settings, as the beam shows them", tables.inputs.element))),
  );
  followTrend(element, name, residual.take);

  function update(status) {
    const [text, state] = trust(status.estimate, hasModel);
    const reasons = Object.entries(status.estimate?.instruments ?? {}).map(([one, news]) => [one, outdated(news)]);
    const failing = reasons.filter(([, why]) => why);
    setText(verdict, text);
    setText(placeTitle, `The model's beam at ${places.value()}`);
    element.dataset.trust = state;
    fill(problems, failing, (all) => all.map(([one, why]) => el("li.warn", `▲ ${one}: ${why}`)));
    cameras.mark((title) => failing.find(([one]) => title.startsWith(`${one} `))?.[1] ?? "");
    tables.direct.element.classList.toggle("faded", failing.some(([one]) => one === chosen.value()));
    [...Object.values(tables), profile].forEach((part) => part.update(status));
  }
  return { element, update };
}
