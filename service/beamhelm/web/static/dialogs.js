// Questions and answers. No dialog is modal, so that every Stop stays within reach.

import { button, byId, el } from "./dom.js";

const MARKS = { good: "✓", bad: "✕", pending: "…" };
let toastTimer;

// Only good news goes away by itself.
export function toast(message, style) {
  const box = byId("toast");
  const dismiss = () => (box.hidden = true);
  box.className = style;
  box.replaceChildren(el("p", `${MARKS[style]} ${message}`), button("Dismiss", dismiss));
  box.hidden = false;
  clearTimeout(toastTimer);
  if (style === "good") toastTimer = setTimeout(dismiss, 8000);
}

export const hideToast = () => (byId("toast").hidden = true);
export const cancelDialog = () => document.querySelector("dialog[open]")?.close();

// Resolves to true if the operator accepts. Cancel has the focus unless a field claims it.
export function ask(title, body, accept) {
  cancelDialog();
  const cancel = button("Cancel", () => dialog.close());
  const form = el("form", el("h2", title), body, el("footer", cancel, el("button.primary", accept)));
  const dialog = el("dialog", form);
  const veil = el("div.veil", dialog);
  cancel.autofocus = true;
  dialog.addEventListener("keydown", ({ key }) => key === "Escape" && dialog.close());
  form.onsubmit = (event) => {
    event.preventDefault();
    dialog.close("accepted");
  };
  byId("desktop").append(veil);
  dialog.show();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      veil.remove();
      resolve(dialog.returnValue === "accepted");
    };
  });
}
