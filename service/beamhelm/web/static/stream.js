// A shared worker: one event stream for all of this browser's dashboards. A browser opens only
// six connections to a host, so with a stream each, the seventh window's Stop would never be sent.

const SILENCE_MS = 2500;
let source, layouts, statuses;
let opened = -Infinity;
let heard = -Infinity;
let session = 0;

function connect() {
  source?.close();
  opened = performance.now();
  source = new EventSource("../api/events");
  const on = (kind, take) =>
    source.addEventListener(kind, ({ data }) => {
      heard = performance.now();
      take(JSON.parse(data));
    });
  on("layouts", (news) => ([layouts, statuses, session] = [news, {}, session + 1]));
  on("status", (status) => (statuses[status.name] = status));
  on("pulse", () => {});
}

// Pages ask when they are ready to draw, so nothing piles up behind a stalled one.
onconnect = ({ ports: [page] }) => {
  page.onmessage = ({ data: knownSession }) => {
    const now = performance.now();
    if (now - Math.max(heard, opened) > SILENCE_MS) connect();
    const live = source.readyState === EventSource.OPEN && now - heard < SILENCE_MS;
    page.postMessage({ live, session, statuses, layouts: knownSession === session ? null : layouts });
  };
};
