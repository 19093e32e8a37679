// One card per loop, always in view: its mode, the reason, and a Stop that takes one click.

import { stop } from "./commands.js";
import { button, el, setText } from "./dom.js";
import { MODES, number } from "./format.js";

export const isWriting = (status) => status.mode === "closed" || Boolean(status.procedure);

// The loop's figure of merit, or why there is none, and a style for it.
function headline({ rms_m, estimate }) {
  const planes = Object.entries(rms_m).map(([plane, rms]) => `${plane} ${number(1e6 * rms, 3)}`);
  const key = ["residual", "cost"].find((name) => estimate?.quantities[name]);
  if (planes.length) return [`${planes.join(" · ")} µm`];
  if (!key) return [""];
  if (estimate.alarm) return ["▲ ALARM", "bad"];
  return estimate.stale ? [`▲ ${key} stale`, "warn"] : [`${key} ${number(estimate.quantities[key].value, 3)}`];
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
    const [merit, style = ""] = silent ? [""] : headline(status);
    setText(figure, merit);
    figure.className = `figure ${style}`;
    setText(reason, known ? status.reason : `last seen ${status.mode}: ${status.reason}`);
    link.title = status.reason;
    halt.disabled = !silent && !isWriting(status);
  }
  return { element, update };
}
