// A query's results, which are fetched a page at a time as they are read.

import { GapError, InputError, RefusedError } from "./errors.js";
import { stringify } from "./json.js";

/** @import { Event, JsonObject, QueryOptions, Warning } from "./models.js" */

// The broker's default maximum. Each page of `latest` scans the log again, so few pages are best.
const PAGE_ITEMS = 1000;
// By default the broker lets a page wait 10 s for its turn, and then run for as long.
const WORK_S = 20;

/**
 * Throws GapError at the place where events are missing, and can then be read again.
 * @template [Data=JsonObject]
 */
export class Results {
  /** @type {string | null} For `latest`, once read: where a stream goes on without a hole. */
  cursor = null;
  /** @type {Warning[]} The broker's, about the query, once read. */
  warnings = [];

  #requests;
  #path;
  #call;
  #onGap;
  /** @type {Record<string, unknown>} */
  #body;
  #itemsLeft;
  #pageItems = PAGE_ITEMS;
  #hasMore = true;
  /** @type {(Event<Data> | GapError)[]} */
  #pending = [];
  /** @type {Promise<void> | undefined} */
  #fetching;

  /**
   * Use `Client.search` or `Client.latest`.
   * @param {import("./requests.js").Requests} requests
   * @param {string} path
   * @param {Record<string, unknown>} body
   * @param {QueryOptions} options
   */
  constructor(requests, path, body, { limit, delayS, onGap, ...call }) {
    if (limit !== undefined && !(Number.isInteger(limit) && limit >= 1)) {
      throw new InputError("limit must be a whole number, 1 or more");
    }
    this.#requests = requests;
    this.#path = path;
    this.#body = { ...body, delay_s: delayS };
    this.#itemsLeft = limit ?? Infinity;
    this.#onGap = onGap;
    this.#call = call;
  }

  /** @returns {AsyncGenerator<Event<Data>, void>} */
  async *[Symbol.asyncIterator]() {
    while (this.#pending.length || this.#hasMore) {
      const item = this.#pending.shift();
      if (!item)
        await (this.#fetching ??= this.#fetch().finally(() => (this.#fetching = undefined)));
      else if (!(item instanceof GapError)) yield item;
      else if (this.#onGap) this.#onGap(item);
      else throw item;
    }
  }

  async #fetch() {
    const limit = Math.min(this.#pageItems, this.#itemsLeft);
    const text = stringify({ ...this.#body, limit });
    try {
      const request = { method: "POST", path: this.#path, text, workS: WORK_S };
      this.#accept((await this.#requests.exchange(request, this.#call)).body);
    } catch (error) {
      // The events may be too large for such a page, or the broker's maximum lower.
      if (!(error instanceof RefusedError && error.field === "limit" && limit > 1)) throw error;
      this.#pageItems = Math.floor(limit / 2);
    }
  }

  /**
   * @param {{items: Event<Data>[], next: string | null, cursor?: string, gap?: boolean,
   *   unmatchable?: boolean, warnings?: Warning[]}} page
   */
  #accept({ items, next, cursor, gap, unmatchable, warnings }) {
    const events = items.map((item) => ({ ...item, subscriptions: [] }));
    const gaps = gap ? [new GapError("")] : [];
    if (this.#body.order === "newest") {
      // Retention drops the oldest events, so they are missed only after the last page.
      this.#pending = next === null ? [...events, ...gaps] : events;
    } else {
      this.#pending = [...gaps, ...events];
      // With `from`, every later page would report the same gap, and so hide a new one.
      delete this.#body.from;
    }
    if (unmatchable) this.#pending.unshift(new GapError("", "unmatchable"));
    this.#itemsLeft -= events.length;
    this.#hasMore = next !== null && this.#itemsLeft > 0;
    this.#body.after = next;
    this.cursor = cursor ?? null;
    this.warnings = warnings ?? this.warnings;
  }
}
