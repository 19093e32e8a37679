// A form for any command, made from its JSON schema.

import { el, input } from "./dom.js";

const SHARED = ["why", "by", "if_mode", "confirm", "ask"];
// A key's ending states its SI unit. Operators type these in the units that they are used to.
const TYPED_IN = { _m: ["mm", 1e-3], _rad: ["µrad", 1e-6] };

export const plain = (text = "") => text.replaceAll("`", "").replace(/\s+/g, " ");
const branches = (schema) => schema.anyOf?.filter(({ type }) => type !== "null") ?? [schema];
const accepts = (schema, ...types) => branches(schema).some(({ type }) => types.includes(type));

function scalar(text, schema, scale) {
  const number = Number(text.replace("−", "-"));
  if (accepts(schema, "number", "integer") && text !== "" && Number.isFinite(number)) return number * scale;
  if (accepts(schema, "boolean") && /^(true|false)$/i.test(text)) return /^t/i.test(text);
  // The service says what is wrong with anything else.
  return text;
}

// Lists are typed as words, and mappings as NAME=VALUE words. A name with a space goes in quotes.
function parse(text, schema, scale) {
  const [{ type, items = {}, additionalProperties: values = {} }] = branches(schema);
  const quoted = text.replace(/\s*=\s*/g, "=").match(/(?:"[^"]*"|[^\s;,]|,(?=\d))+/g) ?? [];
  const words = quoted.map((word) => word.replaceAll('"', ""));
  if (type === "array") return words.map((word) => scalar(word, items, scale));
  if (type !== "object") return scalar(text, schema, scale);
  const pairs = words.map((word) => word.match(/^(.*)=(.*)$/)?.slice(1) ?? [word, ""]);
  return Object.fromEntries(pairs.map(([name, value]) => [name, scalar(value, values, scale)]));
}

function field(key, schema, required) {
  const ending = Object.keys(TYPED_IN).find((one) => key.endsWith(one)) ?? "";
  const [unit, scale] = TYPED_IN[ending] ?? ["", 1];
  const title = key.slice(0, key.length - ending.length).replaceAll("_", " ") + (unit && ` (${unit})`);
  const [{ type, enum: states }] = branches(schema);
  const help = el("small", plain(schema.description));
  if (type === "boolean") {
    const box = input({ type: "checkbox", name: key, checked: Boolean(schema.default) });
    return { key, element: el("label.inline", box, title, help), read: () => box.checked };
  }
  const hint = { object: "NAME=VALUE …", array: 'NAME "TWO WORDS" …' }[type] ?? String((unit && schema.default / scale) || (schema.default ?? ""));
  const options = states && (schema.default == null && !required ? ["", ...states] : states);
  const control = options
    ? Object.assign(el("select", options.map((state) => new Option(state))), { name: key, value: schema.default ?? options[0] })
    : input({ name: key, required, placeholder: hint });
  const read = () => (control.value.trim() ? parse(control.value.trim(), schema, scale) : undefined);
  return { key, element: el("label", el("b", title), help, control), read };
}

// The fields of a request that its `rule` uses and `given` leaves open.
export function form({ schema: { properties, required = [] }, rule, given }) {
  const hidden = [...SHARED, ...rule.ignores, ...Object.keys(given)];
  const keys = Object.keys(properties).filter((key) => !hidden.includes(key));
  const fields = keys.map((key) => field(key, properties[key], required.includes(key)));
  return {
    elements: fields.map((one) => one.element),
    read: () => Object.fromEntries(fields.map(({ key, read }) => [key, read()])),
  };
}
