// Creates a temporary subscription and reads its stream, which it resumes after a lost connection.

import { parse } from "./json.js";

// The broker then deletes a dead tab's subscription. So no longer outage can be resumed from.
const TTL_S = 300;
// The broker sends a frame at least every 10 s, so this much silence means a dead connection.
const SILENCE_MS = 30_000;
const RETRY_MS_MIN = 250;
const RETRY_MS_MAX = 5000;
const OVER_SHARE = 4429;
const LOG_DAMAGED = 4500;

/**
 * Follows `filter` until `signal` aborts, or throws what ended it. `listener` has `state(name)`,
 * `subscribed(answer)`, `events(list)` and `gap()`.
 */
export async function follow(api, { filter, start }, listener, signal) {
  listener.state("connecting");
  const id = `console-${crypto.randomUUID()}`;
  const path = `/v1/subscriptions/${id}`;
  const subscription = await api.json("PUT", path, { filter, start, ttl_s: TTL_S });
  const remove = () => api.json("DELETE", path).catch(() => {});
  if (signal.aborted) return remove();
  signal.addEventListener("abort", remove);
  listener.subscribed(subscription);

  const position = {};
  let retryMs = RETRY_MS_MIN;
  const onFrame = (frame) => {
    if (frame.type === "ready") listener.state("live");
    else if (frame.type === "events") listener.events(frame.events);
    else if (frame.type === "gap") listener.gap();
    if (frame.cursor) position.after = frame.cursor;
    retryMs = RETRY_MS_MIN;
  };
  while (!signal.aborted) {
    try {
      const { ticket } = await api.json("POST", "/v1/tickets");
      const query = (more) => new URLSearchParams({ subscription: id, ...position, ...more });
      const { code, reason } = await read(query({ ticket }), onFrame, signal);
      if (signal.aborted) return;
      if (code === OVER_SHARE || code === LOG_DAMAGED) throw new Error(reason);
      listener.state("reconnecting");
      // A browser hides why a websocket was refused. The same stream over HTTP says why.
      await api.text("GET", `/v1/stream?${query()}`, undefined, { headOnly: true });
    } catch (error) {
      if (!error.isTransient) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, retryMs * (0.5 + Math.random())));
    retryMs = Math.min(2 * retryMs, RETRY_MS_MAX);
  }
}

/** Reads one connection to its end, and returns its close code and reason if it had any. */
function read(query, onFrame, signal) {
  if (signal.aborted) return {};
  return new Promise((resolve, reject) => {
    const socket = new WebSocket(`wss://${location.host}/v1/stream?${query}`);
    let silence;
    const end = (event = {}) => {
      clearTimeout(silence);
      signal.removeEventListener("abort", end);
      socket.onmessage = socket.onclose = null;
      socket.close();
      resolve(event);
    };
    const expectFrame = () => {
      clearTimeout(silence);
      silence = setTimeout(end, SILENCE_MS);
    };
    socket.onclose = end;
    socket.onmessage = ({ data }) => {
      expectFrame();
      try {
        onFrame(parse(data));
      } catch (error) {
        reject(error);
        end();
      }
    };
    signal.addEventListener("abort", end);
    expectFrame();
  });
}
