// Reading from the service.

const FRAME_MS = 200;
const TREND_S = 600;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const resource = (loop, rest) => `api/loops/${encodeURIComponent(loop)}/${rest}`;

// Calls `show({live, layouts, statuses})` five times a second.
export function watch(show) {
  const { port } = new SharedWorker("static/stream.js");
  let state = { session: 0, live: false, layouts: {}, statuses: {} };
  let answered = performance.now();
  port.onmessage = ({ data }) => {
    answered = performance.now();
    const layouts = data.layouts ?? state.layouts;
    const complete = Object.keys(layouts).every((name) => data.statuses?.[name]);
    if (data.session && complete) state = { ...data, layouts };
    setTimeout(() => port.postMessage(state.session), FRAME_MS);
    show(state);
  };
  port.postMessage(state.session);
  // The page must not look live if the worker itself dies.
  setInterval(() => performance.now() - answered > 5000 && show({ ...state, live: false }), 1000);
}

// The JSON at `address`, or null.
export const read = (address) =>
  fetch(address, { signal: AbortSignal.timeout(5000) })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);

// Runs `refresh` about once a second, for as long as `element` is on the page.
export async function repeat(element, refresh) {
  await sleep(0);
  while (element.isConnected) {
    if (!document.hidden) await refresh();
    await sleep(1000);
  }
}

export function followTrend(element, loop, take) {
  let points = [];
  repeat(element, async () => {
    const news = await read(resource(loop, `trend?since_s=${points.at(-1)?.wall_s ?? 0}`));
    if (!news?.length) return;
    points = [...points, ...news].filter((point) => point.wall_s > news.at(-1).wall_s - TREND_S);
    take(points);
  });
}
