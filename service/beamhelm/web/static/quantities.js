// Tables of an estimate's scalar quantities, with their intervals.

import { el, fill } from "./dom.js";
import { withInterval } from "./format.js";

const LABELS = { measured: "● measured", inferred: "◐ inferred", prior: "○ prior", withheld: "✕ withheld" };

function row({ name, spec, quantity, others, reference }) {
  const withheld = quantity.label === "withheld";
  const { value, unit, interval, show } = withInterval(quantity, spec.unit);
  const heading = Object.assign(el("th", name.replaceAll("_", " ")), { title: spec.description });
  const cells = [el("td.value", withheld ? "–" : value), el("td", unit), el("td.interval", interval)];
  const beside = others.map((other) => el("td.other", other == null ? "" : show(other)));
  const change = reference !== undefined && el("td.other", reference == null || withheld ? "" : show(quantity.value - reference));
  return el("tr", heading, cells, el("td.label", LABELS[quantity.label] ?? quantity.label), beside, change);
}

// The quantities whose keys begin with `prefix()`. Each of `beside` is a further column:
// {title, read(name, estimate)}. `reference()` gives earlier values by key, or nothing.
export function quantityTable(layout, prefix, { beside = [], reference = () => null } = {}) {
  const [head, body] = [el("thead"), el("tbody")];
  const element = el("div.scroll", el("table", head, body));

  function update({ estimate }) {
    const kept = reference();
    const rows = Object.entries(layout.quantities)
      .filter(([key, { length }]) => length === 1 && key.startsWith(prefix()) && estimate?.quantities[key])
      .map(([key, spec]) => ({ key, spec, name: key.slice(prefix().length) }))
      .filter(({ name }) => !name.includes(":"))
      .map(({ key, spec, name }) => ({
        name,
        spec,
        quantity: estimate.quantities[key],
        others: beside.map(({ read }) => read(name, estimate) ?? null),
        reference: kept ? (kept[key] ?? null) : undefined,
      }));
    const titles = [...beside.map(({ title }) => title), ...(kept ? ["minus reference"] : [])];
    const headings = [el("th"), el("th.value", "value"), el("th"), el("th.interval", "90% interval"), el("th")];
    fill(head, titles, () => el("tr", headings, titles.map((title) => el("th.other", title))));
    fill(body, rows, (all) => all.map(row));
  }
  return { element, update };
}
