// Numbers, times and modes as an operator reads them.

const PREFIXES = { "-12": "p", "-9": "n", "-6": "µ", "-3": "m", 0: "", 3: "k", 6: "M", 9: "G" };
const PREFIXABLE = /^(m|rad|m[ ·]?rad|eV|V|A|C|s|Hz)$/;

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

export const duration = (s) => {
  const [unit, size] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, one]) => s >= 2 * one) ?? ["s", 1];
  return `${(s / size).toFixed(0)} ${unit}`;
};

// A value and its interval, with as many digits as it takes to tell the two ends apart.
export function withInterval({ value, low, high }, siUnit) {
  const size = Math.max(...[value, low, high].map((end) => Math.abs(end ?? 0)));
  const { unit, scale } = unitFor(size, siUnit);
  const digits = high > low ? Math.min(10, Math.max(4, 2 + Math.ceil(Math.log10(size / (high - low))))) : 4;
  const show = (one) => number(one == null ? null : one / scale, digits);
  return { value: show(value), unit, interval: low == null ? "" : `${show(low)} … ${show(high)}`, show };
}
