// One card per loop, always in view: its mode, the reason, and a Stop that takes one click.

import { stop } from "./commands.js";
import { button, el, setText } from "./dom.js";
import { MODES, number, quantity } from "./format.js";

export const isWriting = (status) => status.mode === "closed" || Boolean(status.procedure);

function headline({ rms_m, estimate }) {
  const planes = Object.entries(rms_m).map(([plane, rms]) => `${plane} ${quantity(rms, "m", 3)}`);
  const key = ["residual", "cost"].find((name) => estimate?.quantities[name]);
  if (planes.length) return `rms ${planes.join(" · ")}`;
  return key && !estimate.stale ? `${key} ${number(estimate.quantities[key].value, 3)}` : "";
}

export function createCard(name) {
  const [mode, figure, reason] = [el("span.mode"), el("span.figure"), el("span.reason")];
  const link = el("a", el("span.title", el("strong", name), mode, figure), reason);
  const halt = button("Stop", () => stop(name), "stop");
  const element = el("div.card", link, halt);
  link.href = `#${name}`;
  halt.ariaLabel = `Stop ${name}`;
  element.dataset.loop = name;

  function update(status, { selected, silent }) {
    // A trip is latched, so it stays true however old the news is.
    const known = !silent || status.mode === "tripped";
    const paused = isWriting(status) && ["held", "refused"].includes(status.verdict);
    const text = paused ? `❚❚ ${status.mode.toUpperCase()}, PAUSED` : MODES[status.mode];
    element.dataset.mode = known ? (paused ? "paused" : status.mode) : "unknown";
    link.ariaCurrent = String(selected);
    setText(mode, known ? text : "? UNKNOWN");
    setText(figure, silent ? "" : headline(status));
    setText(reason, known ? status.reason : `last seen ${status.mode}: ${status.reason}`);
    link.title = status.reason;
    halt.disabled = !silent && !isWriting(status);
  }
  return { element, update };
}
