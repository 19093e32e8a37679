// A shared worker: one event stream for all of this browser's dashboards. A browser opens only
// six connections to a host, so with a stream each, the seventh window's Stop would never be sent.

import { createStream } from "./stream.js";

const poll = createStream("../api/events");

globalThis.onconnect = ({ ports: [page] }) => {
  page.onmessage = ({ data: knownSession }) => page.postMessage(poll(knownSession));
};
