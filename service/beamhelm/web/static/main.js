// Puts the page together, and says plainly when what it shows is no longer true.

import { createCard } from "./cards.js";
import { lockLabel, toggleLock } from "./commands.js";
import { byId, el, fill, setText } from "./dom.js";
import { clock, duration } from "./format.js";
import { latentView } from "./latent.js";
import { orbitView } from "./orbit.js";
import { createPanel } from "./panel.js";
import { seekView } from "./seek.js";
import { watch } from "./service.js";

const VIEWS = { orbit: orbitView, latent: latentView, seek: seekView };
const GRACE_S = 2;

const nowS = () => performance.now() / 1000;
const advances = new Map();
let liveAtS = 0;
let built = { cards: {} };

// Timed on this browser's clock, which need not agree with the service's.
function ageS({ name, wall_s }) {
  if (advances.get(name)?.wall_s !== wall_s) advances.set(name, { wall_s, atS: nowS() });
  return nowS() - advances.get(name).atS;
}

const isSilent = (status, live) =>
  ageS(status) > GRACE_S + 3 * status.period_s || !live || !status.alive || !status.wall_s;

function build({ session, layouts, statuses }, selected) {
  if (built.session !== session) {
    const cards = Object.fromEntries(Object.keys(layouts).map((name) => [name, createCard(name)]));
    byId("cards").replaceChildren(...Object.values(cards).map((card) => card.element));
    built = { session, cards };
  }
  if (built.selected !== selected) {
    const view = VIEWS[statuses[selected].kind](selected, layouts[selected]);
    const panel = createPanel(selected, layouts[selected]);
    byId("view").replaceChildren(view.element);
    byId("panel").replaceChildren(...panel.elements);
    Object.assign(built, { selected, view, panel });
  }
}

function notices({ name, mode, reason, warnings }) {
  const trips = mode === "tripped" ? [["bad", `▲ ${name} has tripped: ${reason}`]] : [];
  return [...trips, ...warnings.map((warning) => ["warn", `▲ ${name}: ${warning}`])];
}

function showLink(live) {
  if (live) liveAtS = nowS();
  const lost = !live && (liveAtS > 0 || nowS() > 2 * GRACE_S);
  const warning = "The loops may still be running; nothing here is current.";
  setText(byId("link"), live ? "● Live" : lost ? "✕ No connection" : "○ Connecting");
  byId("link").className = live ? "good" : lost ? "bad" : "";
  byId("lost").hidden = !lost;
  setText(byId("lost"), `✕ CONNECTION LOST for ${duration(nowS() - liveAtS)}. ${warning}`);
  setText(byId("clock"), clock(Date.now() / 1000));
  setText(byId("lock"), lockLabel());
  return lost;
}

function showSelected(status, silent) {
  const last = status.wall_s ? `STALE: the last tick was at ${clock(status.wall_s)}` : "No tick yet";
  setText(byId("stale"), last);
  byId("stale").hidden = !silent;
  byId("view").classList.toggle("faded", silent);
  byId("panel").classList.toggle("silent", silent);
  built.panel.update(status);
  if (!document.hidden) built.view.update(status);
}

function show(state) {
  const lost = showLink(state.live);
  const statuses = Object.values(state.statuses);
  const tripped = statuses.some((status) => status.mode === "tripped");
  document.title = `${lost ? "✕ No connection · " : tripped ? "▲ TRIPPED · " : ""}Beamhelm`;
  if (!statuses.length) return;
  const selected = (statuses.find(({ name }) => `#${name}` === location.hash) ?? statuses[0]).name;
  build(state, selected);
  for (const status of statuses) {
    const silent = isSilent(status, state.live);
    built.cards[status.name].update(status, { selected: status.name === selected, silent });
    if (status.name === selected) showSelected(status, silent);
  }
  fill(byId("notices"), statuses.flatMap(notices), (all) => all.map(([style, text]) => el(`p.${style}`, text)));
}

// The second half of a double click must not confirm a move that has only just been shown.
function ignoreRepeats(event) {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}

document.addEventListener("click", ignoreRepeats, { capture: true });
byId("lock").onclick = toggleLock;
watch(show);
