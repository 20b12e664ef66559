// Calls the broker that served this page.

import { parse } from "./json.js";

const TIMEOUT_MS = 15_000;

export class Refusal extends Error {
  /** `status` is 0 if no answer came. */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  get isTransient() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export class Api {
  #headers;
  #onRejected;

  /** `onRejected` is called when the broker no longer accepts the token. */
  constructor(token, onRejected = () => {}) {
    this.#headers = token ? { Authorization: `Bearer ${token}` } : {};
    this.#onRejected = onRejected;
  }

  async json(method, path, body, headers = {}) {
    const text = await this.text(method, path, body, { headers });
    return text ? parse(text) : null;
  }

  /** With `headOnly`, the body of a successful response is not read. */
  async text(method, path, body, { headOnly = false, headers = {} } = {}) {
    let answer, text;
    try {
      answer = await fetch(path, {
        method,
        headers: { ...this.#headers, ...headers },
        body: JSON.stringify(body),
        cache: "no-store",
        keepalive: method === "DELETE", // So that cleanup outlives a closing tab.
        signal: AbortSignal.timeout(TIMEOUT_MS),
      });
      text = await (headOnly && answer.ok ? answer.body.cancel() : answer.text());
    } catch {
      throw new Refusal(0, "the broker did not answer");
    }
    if (answer.ok) return text;
    const isProblem = answer.headers.get("Content-Type") === "application/problem+json";
    const refusal = new Refusal(
      answer.status,
      isProblem ? parse(text).detail : `HTTP ${answer.status}`,
    );
    if (answer.status === 401) this.#onRejected(refusal);
    throw refusal;
  }
}

/**
 * Returns a function that runs `ask` once calls to it have paused, and then calls
 * `show(answer, error)`. If it is called again meanwhile, the older answer is dropped.
 */
export function debounced(ask, show, pauseMs = 150) {
  let latest;
  return () => {
    clearTimeout(latest);
    const mine = (latest = setTimeout(async () => {
      const outcome = await ask().then(
        (answer) => [answer],
        (error) => [null, error],
      );
      if (mine === latest) show(...outcome);
    }, pauseMs));
  };
}
