// The service's event stream, reopened whenever it falls silent.

const SILENCE_MS = 2500;

// Gives a function of the session that its caller knows, which returns the newest state.
// Callers ask when they are ready to draw, so nothing piles up behind a stalled one.
export function createStream(address) {
  let source, layouts, statuses;
  let opened = -Infinity;
  let heard = -Infinity;
  let session = 0;

  function connect() {
    source?.close();
    opened = performance.now();
    source = new EventSource(address);
    const on = (kind, take) =>
      source.addEventListener(kind, ({ data }) => {
        heard = performance.now();
        take(JSON.parse(data));
      });
    on("layouts", (news) => ([layouts, statuses, session] = [news, {}, session + 1]));
    on("status", (status) => (statuses[status.name] = status));
    on("pulse", () => {});
  }

  return (knownSession) => {
    const now = performance.now();
    if (now - Math.max(heard, opened) > SILENCE_MS) connect();
    const live = source.readyState === EventSource.OPEN && now - heard < SILENCE_MS;
    return { live, session, statuses, layouts: knownSession === session ? null : layouts };
  };
}
