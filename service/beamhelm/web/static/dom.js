// The only way that anything enters the page. Strings become text nodes, never markup.

export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const byId = (id) => document.getElementById(id);

export function button(label, onclick, style = "") {
  return Object.assign(el("button", label), { type: "button", onclick, className: style });
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const shown = new WeakMap();

// Rebuilds only when `data` has changed, so that a click or a selection outlives an update.
export function fill(element, data, build) {
  const key = JSON.stringify(data);
  if (shown.get(element) === key) return;
  shown.set(element, key);
  element.replaceChildren(...[build(data)].flat().filter(Boolean));
}

export function tile(title, ...children) {
  return el("section.tile", el("h2", title), ...children);
}
