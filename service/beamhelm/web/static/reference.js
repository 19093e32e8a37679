// A state of the machine, kept in this window, to compare the present with.

import { button, remembered } from "./dom.js";
import { moment } from "./format.js";
import { latest } from "./service.js";

// `extract(status)` gives what to keep. `value()` is that, or null.
export function referenceButton(loop, extract) {
  const memory = remembered(`${loop} reference`, null);
  let kept = memory.get();
  const label = () => (kept ? `Drop the reference of ${moment(kept.wall_s)}` : "Keep as reference");
  const element = button(label(), () => {
    const status = latest().statuses[loop];
    memory.set((kept = kept ? null : { wall_s: status.wall_s, ...extract(status) }));
    element.textContent = label();
  });
  return { element, value: () => kept };
}
