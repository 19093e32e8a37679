// Reading from the service.

import { createStream } from "./stream.js";

const FRAME_MS = 200;
const TREND_S = 600;
let state = { session: 0, live: false, layouts: {}, statuses: {} };

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const resource = (loop, rest) => `api/loops/${encodeURIComponent(loop)}/${rest}`;
export const latest = () => state;

// While it is paused, plots and pictures stand still. Cards, banners and the panel never do.
export const display = { paused: false };

// Something to ask for the stream's state: the browser's shared stream, or this window's own.
function connect(answer) {
  if (!globalThis.SharedWorker) {
    const poll = createStream("api/events");
    return (session) => answer(poll(session));
  }
  const { port } = new SharedWorker("static/shared_stream.js", { type: "module" });
  port.onmessage = ({ data }) => answer(data);
  return (session) => port.postMessage(session);
}

// Calls `show({live, layouts, statuses})` five times a second.
export function watch(show) {
  let answered = performance.now();
  const request = connect((data) => {
    answered = performance.now();
    const layouts = data.layouts ?? state.layouts;
    const complete = Object.keys(layouts).every((name) => data.statuses?.[name]);
    if (data.session && complete) state = { ...data, layouts };
    setTimeout(() => request(state.session), FRAME_MS);
    show(state);
  });
  request(state.session);
  // The page must not look live if the worker itself dies.
  setInterval(() => performance.now() - answered > 5000 && show({ ...state, live: false }), 1000);
}

// The JSON at `address`, or null.
export const read = (address) =>
  fetch(address, { signal: AbortSignal.timeout(5000) })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);

// Runs `refresh` again and again, for as long as `element` is on the page.
export async function repeat(element, refresh, everyMs = 1000) {
  await sleep(0);
  for (let first = true; element.isConnected; first = false) {
    // Requests to a frozen service would use up the browser's connections, and hold back a Stop.
    if (!document.hidden && state.live && (first || !display.paused)) await refresh();
    await sleep(everyMs);
  }
}

export function followTrend(element, loop, take) {
  let points = [];
  repeat(element, async () => {
    // The service's clock has been set back, so what we hold lies in its future.
    if (state.statuses[loop].wall_s < points.at(-1)?.wall_s - 5) points = [];
    const news = await read(resource(loop, `trend?since_s=${points.at(-1)?.wall_s ?? 0}`));
    if (!news?.length) return;
    points = [...points, ...news].filter((point) => point.wall_s > news.at(-1).wall_s - TREND_S);
    take(points);
  });
}
