// A small PubSub-SGX client for browsers and Node 20 or later. It needs only `fetch`.

const SILENCE_MAX_MS = 15_000; // The broker sends a frame at least every 10 s.
const RETRY_MS = 1000;
const PASSING = [429, 502, 503, 504, 1012, 4429]; // Statuses and close codes worth a retry.
const CREDENTIAL_ENDED = 4401;

/** A refusal. `status` is an HTTP status or a stream's close code. */
export class BrokerError extends Error {
  constructor(status, message, code, options) {
    super(message, options);
    Object.assign(this, { status, code });
  }
}

export class Broker {
  #url;
  #tokenFunction;
  #token; // A promise, so that all calls that meet an expiry together share one new token.

  /**
   * `token` is a bearer token, or a function that gives one or a promise of one. The function is
   * called at first, and again whenever the broker refuses its last token.
   */
  constructor(url, token) {
    this.#url = url;
    this.#tokenFunction = typeof token === "function" ? token : () => token;
  }

  /** To repeat a publish whose answer was lost, give the same `key` both times. */
  async publish(events, key = crypto.randomUUID()) {
    const request = { body: JSON.stringify(events), headers: { "Idempotency-Key": key } };
    return (await this.#call("POST", "/v1/events", request)).json();
  }

  async subscribe(id, filter) {
    const request = { body: JSON.stringify(filter) };
    return (await this.#call("PUT", `/v1/subscriptions/${id}`, request)).json();
  }

  /**
   * Yields each event of the subscription once, in order, across reconnections.
   * `after` is "now", or the cursor of the last event handled. Leave the loop to close the stream.
   */
  async *events(subscription, after) {
    for (;;) {
      try {
        for await (const frame of this.#frames({ subscription, ...(after && { after }) })) {
          // The next connection gets a new token or, after a block or with no new one, a 401.
          if (frame.type === "close" && frame.code === CREDENTIAL_ENDED) break;
          if (frame.type === "close") throw new BrokerError(frame.code, frame.reason);
          if (frame.type === "gap") {
            const gap = new BrokerError(410, `events are missing (${frame.reason})`, "gap");
            throw Object.assign(gap, { cursor: frame.cursor }); // Start after it to go on.
          }
          if (frame.type === "events") yield* frame.events;
          after = frame.cursor ?? after;
        }
      } catch (error) {
        const isPassing = PASSING.includes(error.status) && error.code !== "log_damaged";
        if (error instanceof BrokerError && !isPassing) throw error;
        console.warn(`reconnecting: ${error.message}`);
      }
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS * (0.5 + Math.random())));
    }
  }

  // Not EventSource, which cannot send a token, and goes on reading however slow its handler is.
  async *#frames(query) {
    const stop = new AbortController();
    const unlessSilent = (promise) => {
      const timer = setTimeout(() => stop.abort(), SILENCE_MAX_MS);
      return promise.finally(() => clearTimeout(timer));
    };
    try {
      const path = `/v1/stream?${new URLSearchParams(query)}`;
      const answer = await unlessSilent(this.#call("GET", path, { signal: stop.signal }));
      const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = ""; ; ) {
        const { done, value } = await unlessSilent(reader.read());
        if (done) return;
        const lines = (rest + value).split("\n");
        rest = lines.pop();
        // JSON.parse rounds integers past 2^53. Publish those as text, if their digits matter.
        for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
      }
    } finally {
      stop.abort();
    }
  }

  async #call(method, path, request) {
    const send = async (token) => {
      const headers = { Authorization: `Bearer ${await token}`, ...request.headers };
      return fetch(new URL(path, this.#url), { ...request, method, headers });
    };
    const used = this.#currentToken();
    let answer = await send(used);
    if (answer.status === 401) {
      // The broker has done nothing, so any request can be repeated. A second 401 is final.
      await answer.body?.cancel();
      if (this.#token === used) this.#token = undefined;
      answer = await send(this.#currentToken());
    }
    if (answer.ok) return answer;
    const problem = await answer.json();
    throw new BrokerError(answer.status, problem.detail, problem.code);
  }

  #currentToken() {
    this.#token ??= Promise.resolve()
      .then(this.#tokenFunction)
      .catch((cause) => {
        this.#token = undefined; // The next call tries again.
        throw new BrokerError(401, "the token function failed", "no_token", { cause });
      });
    return this.#token;
  }
}
