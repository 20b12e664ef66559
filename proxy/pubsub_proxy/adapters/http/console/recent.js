// The latest events of a stream. Overflow: the oldest are dropped, but stay in `count`.

import { leaves } from "./json.js";

const EVENTS_MAX = 2000;
const FIELDS_MAX = 200;
const CHARS_MAX = 16 << 20;

export class Recent {
  /** Oldest first, each with its `fields` by path. */
  events = [];
  count = 0;
  #chars = 0;

  add(events) {
    this.count += events.length;
    for (const event of events.slice(-EVENTS_MAX)) {
      const chars = JSON.stringify(event.data).length;
      this.events.push({ ...event, chars, fields: leaves(event.data, FIELDS_MAX) });
      this.#chars += chars;
    }
    while (this.events.length > EVENTS_MAX || this.#chars > CHARS_MAX) {
      this.#chars -= this.events.shift().chars;
    }
  }
}
