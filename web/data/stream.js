/** An event stream that reconnects until it is told to end. */

import { API, ApiError, login, request, withQuery } from "./api.js";

const FIRST_PAUSE_MS = 200;
const LONGEST_PAUSE_MS = 2000;

/**
 * @typedef {object} Subscription
 * @property {() => string} path asked again for each connection, so that it can carry a cursor
 * @property {() => boolean} isHardened the token must travel in a header, which EventSource cannot send
 * @property {(frame: any) => void} receive
 * @property {(online: boolean) => void} report
 * @property {AbortSignal} signal
 */

/**
 * Ends with the signal, or with true if there is nothing at the path.
 * @param {Subscription} subscription
 */
export async function subscribe(subscription) {
  const { signal, report } = subscription;
  let pause = FIRST_PAUSE_MS;
  const opened = () => {
    pause = FIRST_PAUSE_MS;
    report(true);
  };
  while (!signal.aborted) {
    try {
      await (subscription.isHardened() ? readWithFetch : readWithEventSource)(subscription, opened);
    } catch (error) {
      if (error instanceof ApiError && [401, 404].includes(error.status)) return error.status === 404;
    }
    if (signal.aborted) break;
    report(false);
    await new Promise((resolve) => setTimeout(resolve, pause));
    pause = Math.min(pause * 2, LONGEST_PAUSE_MS);
  }
  return false;
}

/**
 * @param {Subscription} subscription
 * @param {() => void} opened
 */
async function readWithEventSource({ path, receive, signal }, opened) {
  const source = new EventSource(API + withQuery(path(), { token: login.token }));
  source.onopen = opened;
  source.onmessage = (event) => receive(JSON.parse(event.data));
  const over = new AbortController();
  const refused = await new Promise((resolve) => {
    source.onerror = () => resolve(source.readyState === EventSource.CLOSED);
    signal.addEventListener("abort", () => resolve(false), { signal: over.signal });
  });
  over.abort();
  source.close();
  // EventSource does not say why it was refused.
  if (refused) await request(path(), { method: "HEAD", signal });
}

/**
 * @param {Subscription} subscription
 * @param {() => void} opened
 */
async function readWithFetch({ path, receive, signal }, opened) {
  const { body } = await request(path(), { signal });
  if (!body) return;
  opened();
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done && !signal.aborted; chunk = await reader.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data: ")) receive(JSON.parse(line.slice(6)));
  }
}
