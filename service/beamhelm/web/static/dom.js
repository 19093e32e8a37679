// The only way that anything enters the page. Strings become text nodes, never markup.

export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat(2).filter(Boolean));
  return element;
}

export const byId = (id) => document.getElementById(id);

export function button(label, onclick, style = "") {
  return Object.assign(el("button", label), { type: "button", onclick, className: style });
}

export const input = (properties) => Object.assign(el("input"), properties);

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const shown = new WeakMap();

// Rebuilds only when `data` has changed, so that a click outlives an update.
export function fillAtOnce(element, data, build) {
  const key = JSON.stringify(data);
  if (shown.get(element) === key) return;
  shown.set(element, key);
  element.replaceChildren(...[build(data)].flat().filter(Boolean));
}

// The same, but it waits, visibly, while the operator has text in it selected.
export function fill(element, data, build) {
  const selection = getSelection();
  const held = !selection.isCollapsed && element.contains(selection.anchorNode);
  element.classList.toggle("held", held);
  if (!held) fillAtOnce(element, data, build);
}

export function tile(title, ...children) {
  return el("section.tile", el("h2", title), ...children);
}

// A choice that outlives a reload of this window.
export function remembered(name, fallback) {
  const key = `beamhelm ${location.pathname} ${name}`;
  return {
    get: () => JSON.parse(sessionStorage.getItem(key)) ?? fallback,
    set: (value) => sessionStorage.setItem(key, JSON.stringify(value)),
  };
}

// A row of buttons, one of them pressed.
export function chooser(name, options, fallback, changed) {
  const memory = remembered(name);
  let chosen = options.includes(memory.get()) ? memory.get() : fallback;
  const buttons = options.map((option) => button(option, () => choose(option)));
  const mark = () => buttons.forEach((one, i) => (one.ariaPressed = String(options[i] === chosen)));

  function choose(option) {
    memory.set((chosen = option));
    mark();
    changed(option);
  }
  mark();
  return { element: el("span.choices", buttons), value: () => chosen };
}
