// Numbers, times and modes as an operator reads them.

const PREFIXES = { "-12": "p", "-9": "n", "-6": "µ", "-3": "m", 0: "", 3: "k", 6: "M", 9: "G" };
const PREFIXABLE = /^(m|rad|m[ ·]?rad|eV|A|C|s|Hz)$/;

export const MODES = { off: "■ OFF", shadow: "◐ SHADOW", closed: "● CLOSED", tripped: "▲ TRIPPED" };

// The multiple of an SI unit in which `size` reads between 1 and 1000.
export function unitFor(size, unit) {
  if (!PREFIXABLE.test(unit) || !size) return { unit, scale: 1 };
  const power = Math.min(9, Math.max(-12, 3 * Math.floor(Math.log10(Math.abs(size)) / 3)));
  return { unit: PREFIXES[power] + unit, scale: 10 ** power };
}

export function number(value, digits = 4) {
  if (value == null) return "–";
  const whole = Math.abs(value) >= 10 ** digits && Math.abs(value) < 1e9;
  const small = value !== 0 && Math.abs(value) < 1e-3;
  const text = whole ? value.toFixed(0) : small ? value.toExponential(digits - 1) : value.toPrecision(digits);
  return text.replaceAll("-", "−");
}

// Without trailing zeros.
export const tick = (value) => number(value, 6).replace(/(\.\d*?)0*(e|$)/, "$1$2").replace(/\.(e|$)/, "$1");

export function quantity(value, siUnit, digits = 4) {
  const { unit, scale } = unitFor(value, siUnit);
  return value == null ? "–" : `${number(value / scale, digits)} ${unit}`.trim();
}

export const clock = (wallS) => new Date(wallS * 1000).toLocaleTimeString("en-GB");

export function moment(wallS) {
  const day = (date) => date.toLocaleDateString("en-GB", { day: "numeric", month: "short" });
  const then = day(new Date(wallS * 1000));
  return then === day(new Date()) ? clock(wallS) : `${then} ${clock(wallS)}`;
}

export const duration = (s) => (s < 120 ? `${s.toFixed(0)} s` : `${(s / 60).toFixed(0)} min`);
