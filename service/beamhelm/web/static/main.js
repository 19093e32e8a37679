// Puts the page together, and says plainly when what it shows is no longer true.

import { lockLabel, toggleLock } from "./access.js";
import { createCard } from "./cards.js";
import { commandsView } from "./commands_view.js";
import { byId, chooser, el, fillAtOnce, setText } from "./dom.js";
import { clock, duration, moment } from "./format.js";
import { historyView, trendsView } from "./history.js";
import { createPanel } from "./panel.js";
import { display, resource, sleep, watch } from "./service.js";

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

// Each kind of loop has its own view. A browser caches a failed import, so a retry has a new address.
let failedImports = 0;
async function liveView(kind) {
  try {
    return (await import(`../views/${encodeURIComponent(kind)}.js?${failedImports}`)).default;
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
    failedImports += 1;
    await sleep(1000);
  }
}

async function openTab(tab, { name, kind }, layout) {
  const opening = (built.opening = Symbol());
  const others = { Trends: trendsView, Commands: commandsView, History: historyView };
  let create = others[tab];
  while (!create && built.opening === opening) create = await liveView(kind);
  if (built.opening !== opening) return;
  display.paused = false;
  built.view = create(name, layout);
  byId("view").replaceChildren(built.view.element);
}

function build({ session, layouts, statuses }, selected) {
  if (built.session !== session) {
    const cards = Object.fromEntries(Object.keys(layouts).map((name) => [name, createCard(name)]));
    byId("cards").replaceChildren(...Object.values(cards).map((card) => card.element));
    built = { session, cards };
  }
  if (built.selected !== selected) {
    const open = (tab) => openTab(tab, statuses[selected], layouts[selected]);
    const tabs = chooser(`${selected} tab`, ["Live", "Trends", "Commands", "History"], "Live", open);
    const panel = createPanel(selected, layouts[selected]);
    byId("tabs").replaceChildren(tabs.element);
    byId("view").replaceChildren();
    byId("panel").replaceChildren(...panel.elements);
    Object.assign(built, { selected, panel, view: null });
    open(tabs.value());
  }
}

function notices({ name, mode, reason, warnings, last_trip, alarm }) {
  const when = last_trip ? ` at ${moment(last_trip.wall_s)}` : "";
  const found = warnings.map((warning) => ["warn", `▲ ${name}: ${warning}`]);
  if (alarm) found.unshift(["bad", `▲ ${name}: ${alarm}`]);
  if (mode === "tripped") found.unshift(["bad", `▲ ${name} has tripped${when}: ${reason}`, resource(name, "report")]);
  return found;
}

function notice([style, text, report]) {
  const link = report && Object.assign(el("a", "Post-mortem"), { href: report, target: "_blank" });
  return el(`p.${style}`, `${text} `, link);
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
  setText(byId("pause"), display.paused ? "❚❚ Plots are paused · Resume" : "Pause plots");
  byId("pause").className = display.paused ? "paused" : "";
  return lost;
}

function showSelected(status, silent) {
  const last = status.wall_s ? `STALE: the last tick was at ${clock(status.wall_s)}` : "No tick yet";
  const stale = silent && !built.view?.neverStale;
  setText(byId("stale"), last);
  byId("stale").hidden = !stale;
  byId("view").classList.toggle("faded", stale);
  byId("panel").classList.toggle("silent", silent);
  built.panel.update(status, silent);
  if (!document.hidden && !display.paused) built.view?.update?.(status, silent);
}

function show(state) {
  const lost = showLink(state.live);
  const statuses = Object.values(state.statuses);
  const tripped = statuses.some((status) => status.mode === "tripped");
  document.title = `${lost ? "✕ No connection · " : tripped ? "▲ TRIPPED · " : ""}Beamhelm`;
  if (!statuses.length) return;
  const selected = (statuses.find(({ name }) => `#${name}` === location.hash) ?? statuses[0]).name;
  build(state, selected);
  // Cards and banners come first, so that a fault in a kind's view cannot freeze them.
  for (const status of statuses) {
    built.cards[status.name].update(status, { selected: status.name === selected, silent: isSilent(status, state.live) });
  }
  fillAtOnce(byId("notices"), statuses.flatMap(notices), (all) => all.map(notice));
  showSelected(state.statuses[selected], isSilent(state.statuses[selected], state.live));
}

// The second half of a double click must not confirm a move that has only just been shown.
function ignoreRepeats(event) {
  if (event.detail < 2 || !event.target.closest("button:not(.stop)")) return;
  event.preventDefault();
  event.stopPropagation();
}

document.addEventListener("click", ignoreRepeats, { capture: true });
byId("lock").onclick = toggleLock;
byId("pause").onclick = () => (display.paused = !display.paused);
watch(show);
