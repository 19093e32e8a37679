// One card per loop, always in view: its mode, the reason, and a Stop that takes one click.

import { stop } from "./commands.js";
import { button, el, setText } from "./dom.js";
import { MODES, number } from "./format.js";

export const isWriting = (status) => status.mode === "closed" || Boolean(status.procedure);

// The loop's figure of merit, or why there is none, and a style for it.
function headline({ rms_m, estimate }) {
  const planes = Object.entries(rms_m).map(([plane, rms]) => `${plane} ${number(1e6 * rms, 3)}`);
  if (planes.length) return [`${planes.join(" · ")} µm`];
  const [key, first] = Object.entries(estimate?.quantities ?? {}).find(([name, { value }]) => !name.includes(":") && !Array.isArray(value)) ?? [];
  if (estimate?.alarm) return ["▲ ALARM", "bad"];
  if (!key) return [""];
  return estimate.stale ? [`▲ ${key} stale`, "warn"] : [`${key} ${number(first.value, 3)}`];
}

// The badge's style and text.
function badge(status) {
  const doing = (status.procedure || status.mode).toUpperCase();
  if (isWriting(status) && status.obstacle) return ["paused", `❚❚ ${doing}, PAUSED`];
  return status.procedure ? ["closed", `● WRITING: ${doing}`] : [status.mode, MODES[status.mode]];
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
    // A trip is latched, so it stays true however old the status is.
    const known = !silent || status.mode === "tripped";
    const [state, text] = known ? badge(status) : ["unknown", "? UNKNOWN"];
    element.dataset.mode = state;
    link.ariaCurrent = String(selected);
    setText(mode, text);
    const [merit, style = ""] = silent ? [""] : headline(status);
    setText(figure, merit);
    figure.className = `figure ${style}`;
    setText(reason, known ? status.obstacle || status.reason : `last seen ${status.mode}: ${status.reason}`);
    link.title = status.reason;
    halt.disabled = !silent && !isWriting(status);
  }
  return { element, update };
}
