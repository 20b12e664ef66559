// A table of the latest events, newest first, with a column for each path.

import { html } from "./dom.js";
import { isNumber } from "./json.js";

const ROWS_MAX = 100;
const COLUMNS_MAX = 24;
const LEADING_COLUMNS = 4;
const CELL_CHARS_MAX = 200;
// Text that would pass for another type, or for nothing, is shown in quotes.
const MISLEADING = /^(?:\s.*|.*\s|[-+]?[\d.]+(?:e[-+]?\d+)?|true|false|null|["[{].*|)$/is;

export class EventTable {
  /** The columns, in the order in which they first came. */
  paths = [];
  #head = html("thead", {});
  #body = html("tbody", {});
  #rows = new Map();
  #onPick;

  constructor(table, onPick) {
    this.#onPick = onPick;
    table.append(this.#head, this.#body);
  }

  /** Returns whether the columns changed. */
  show(events) {
    const shown = events.slice(-ROWS_MAX);
    const present = new Set(
      shown.flatMap(({ fields }) => [...fields.keys()].slice(0, COLUMNS_MAX)),
    );
    const kept = this.paths.filter((path) => present.has(path));
    const paths = [...new Set([...kept, ...present])].slice(0, COLUMNS_MAX);
    const changed = JSON.stringify(paths) !== JSON.stringify(this.paths);
    this.paths = paths;
    this.#head.hidden = !shown.length;
    if (changed || !this.#head.rows.length) this.#showHead(shown);

    // Rows that stay are left alone, so that a click or a selection on one survives.
    const staying = new Set(changed ? [] : shown);
    for (const [event, row] of this.#rows) {
      if (!staying.has(event) && this.#rows.delete(event)) row.remove();
    }
    for (const event of shown.filter((each) => !this.#rows.has(each))) {
      this.#body.prepend(this.#rows.set(event, this.#row(event)).get(event));
    }
    return changed;
  }

  #showHead(events) {
    const headings = this.paths.map((path) => {
      const first = events.find(({ fields }) => fields.has(path)).fields.get(path);
      return html("th", { class: isNumber(first) ? "path number" : "path" }, clipped(path));
    });
    const own = ["Time (UTC)", "Publisher"].map((title) => html("th", { class: "meta" }, title));
    this.#head.replaceChildren(html("tr", {}, ...own, ...headings));
  }

  #row(event) {
    const click = () => this.#onPick(event);
    const keydown = ({ key }) => key === "Enter" && click();
    return html(
      "tr",
      { tabindex: 0, click, keydown },
      html("td", { class: "meta", title: event.time }, event.time.slice(11, 23)),
      html("td", { class: "meta" }, event.publisher),
      ...this.#cells(event),
    );
  }

  /** An event with none of the leading columns would look empty, so it is shown as JSON. */
  #cells({ fields, data }) {
    if (this.paths.slice(0, LEADING_COLUMNS).some((path) => fields.has(path))) {
      return this.paths.map((path) => valueCell(fields.get(path)));
    }
    return [
      html("td", { colspan: this.paths.length, class: "path" }, clipped(JSON.stringify(data))),
    ];
  }
}

export function valueCell(value) {
  if (value === undefined) return html("td", {});
  const isPlain = typeof value === "string" && !MISLEADING.test(value.slice(0, CELL_CHARS_MAX));
  const text = isPlain ? value : JSON.stringify(value);
  return html("td", { class: isNumber(value) ? "number" : "" }, clipped(text));
}

function clipped(text) {
  return text.length > CELL_CHARS_MAX ? `${text.slice(0, CELL_CHARS_MAX)}…` : text;
}
