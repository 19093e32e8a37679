// The scalar quantities of an estimate, with their intervals and labels.

import { el, fill, setText, tile } from "./dom.js";
import { number, unitFor } from "./format.js";

const LABELS = { measured: "● measured", inferred: "◐ inferred", prior: "○ prior" };

function row([key, { unit: siUnit, description }, { value, low, high, label }]) {
  const { unit, scale } = unitFor(Math.max(...[value, low, high].map((end) => Math.abs(end ?? 0))), siUnit);
  const interval = low == null ? "" : `${number(low / scale)} … ${number(high / scale)}`;
  const name = Object.assign(el("th", key.split(":").at(-1).replaceAll("_", " ")), { title: description });
  const cells = [el("td.value", number(value / scale)), el("td", unit), el("td.interval", interval)];
  return el("tr", name, cells, el("td.label", LABELS[label] ?? label));
}

// A quantity keyed PLACE:name is listed while `place()` is that place.
export function quantityTable(layout, place) {
  const body = el("tbody");
  const head = el("tr", el("th"), el("th.value", "value"), el("th"), el("th.interval", "90% interval"), el("th"));
  const element = tile("", el("div.scroll", el("table", el("thead", head), body)));

  function update({ estimate }) {
    const rows = Object.entries(layout.quantities)
      .filter(([key, { length }]) => length === 1 && (!key.includes(":") || key.startsWith(`${place()}:`)))
      .map(([key, spec]) => [key, spec, estimate?.quantities[key]])
      .filter(([, , quantity]) => quantity);
    setText(element.firstChild, `The beam at ${place()}`);
    fill(body, rows, (all) => all.map(row));
  }
  return { element, update };
}
