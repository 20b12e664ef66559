// A tile of the Operations page: one figure, with a sparkline of its recent values.

import { html, setText, svg } from "./dom.js";

const POINTS_MAX = 60;
const POINTS_MIN = 10;

export class Tile {
  #values = [];
  #format;
  #figure;
  #note = html("small", {});
  #peak = html("small", {});
  #area = svg("path", { class: "area" });
  #trend = svg("path", { class: "trend" });

  constructor(title, format) {
    this.#format = format;
    this.#figure = html("output", { "aria-label": title, "aria-live": "off" }, "–");
    const box = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };
    const chart = svg("svg", box, this.#area, this.#trend);
    const footer = html("footer", {}, this.#note, this.#peak);
    this.root = html(
      "section",
      { class: "card tile" },
      html("h3", {}, title),
      this.#figure,
      chart,
      footer,
    );
  }

  /** NaN stands for a figure that is not known. */
  add(value, note = "") {
    setText(this.#note, note);
    setText(this.#figure, Number.isFinite(value) ? this.#format(value) : "–");
    if (!Number.isFinite(value)) return;
    const values = (this.#values = [...this.#values, value].slice(-POINTS_MAX));
    const peak = Math.max(...values);
    const step = 100 / (Math.max(values.length, POINTS_MIN) - 1);
    const left = 100 - step * (values.length - 1);
    const points = values.map(
      (each, index) => `${left + step * index},${100 - (85 * each) / (peak || 1)}`,
    );
    this.#trend.setAttribute("d", `M${points.join("L")}`);
    this.#area.setAttribute("d", `M${left},100L${points.join("L")}V100Z`);
    setText(this.#peak, `peak ${this.#format(peak)}`);
  }
}
