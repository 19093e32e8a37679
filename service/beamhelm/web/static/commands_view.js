// Every command that a loop takes, and its live settings.

import { command, isAllowed, request, requests } from "./commands.js";
import { button, el, fillAtOnce, input, setText, tile } from "./dom.js";
import { tick } from "./format.js";
import { form, plain } from "./forms.js";
import { spectrumCharts } from "./spectrum.js";

const show = (value) => (typeof value === "number" ? tick(value) : String(value));

function settingRow(loop, key, { configured, description, unit, bounds, words }) {
  const range = bounds && bounds[1] < 1e29 ? [`${tick(bounds[0])} to ${tick(bounds[1])}`] : [];
  const field = input({ required: true, placeholder: [...range, ...words].join(", "), ariaLabel: key });
  const [now, editor] = [el("td.value"), el("form.row", field, el("button", "Set"))];
  const undo = button("Undo", () => command(loop, "revert", { keys: [key] }, `Undo ${key}`));
  editor.onsubmit = async (event) => {
    event.preventDefault();
    const typed = field.value.trim().replace("−", "-");
    const value = typed && Number.isFinite(Number(typed)) ? Number(typed) : typed;
    if ((await command(loop, "set", { values: { [key]: value } }, `Set ${key} to ${typed}`))?.ok) editor.reset();
  };
  const element = el("tr", el("th", key), now, el("td", unit), el("td", editor), el("td", undo), el("td.help", plain(description)));

  function update({ settings }) {
    setText(now, show(settings[key] ?? configured));
    undo.hidden = (settings[key] ?? configured) === configured;
  }
  return { element, update };
}

export function commandsView(loop, layout) {
  const answer = el("div.answer");
  // A request with a main button in the side panel is listed only if it has fields to fill in.
  const offered = (entry) => !entry.rule.button_in.length || form(entry).elements.length;
  const entries = requests(layout).filter(offered).map((entry) => {
    const press = button(entry.rule.title, async () => {
      const reply = await request(loop, entry);
      if (reply) fillAtOnce(answer, reply.message, (text) => el("pre", text));
    });
    return { ...entry, press, element: el("tr", el("td", press), el("td.help", plain(entry.schema.description))) };
  });
  const settings = Object.entries(layout.settings).map(([key, spec]) => settingRow(loop, key, spec));
  const table = (rows) => el("table", el("tbody", rows.map((row) => row.element)));
  const modes = spectrumCharts();
  const tiles = [tile("Commands", answer, table(entries)), settings.length > 0 && tile("Settings", table(settings))];
  const element = el("div.column", tiles, modes.element);

  function update(status, silent) {
    for (const { press, rule } of entries) press.disabled = !isAllowed(rule, status, silent);
    [...settings, modes].forEach((part) => part.update(status));
  }
  return { element, update };
}
