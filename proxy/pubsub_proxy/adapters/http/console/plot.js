// Plots the events that have coordinates, with the filter's geofences, and lets one be drawn.

import { isFenceOn } from "./constraints.js";
import { html, setText } from "./dom.js";
import * as layers from "./plot_layers.js";
import { HINTS, PlotTools } from "./plot_tools.js";
import { findSource, positionOf, trackCandidates, trailsOf } from "./positions.js";
import { ringsOf } from "./shapes.js";
import { Viewport } from "./viewport.js";

export class Plot {
  #ui;
  #view = new Viewport();
  #tools;
  #source = null;
  #events = [];
  #trails = [];
  #previousTrails = [];
  #filter = [];
  /** The view widens to keep everything in sight, until the user pans, zooms or draws. */
  #autoFits = true;
  #isFitted = false;

  /** `onFence` gets a `within` constraint for each shape that is drawn. */
  constructor(ui, onFence) {
    this.#ui = ui;
    this.#tools = new PlotTools(ui.svg, this.#view, {
      moved: () => this.#moved(),
      drafted: () => this.#draw(),
      done: (shape) => {
        this.#choose("move");
        if (shape) onFence({ ...this.#source, op: "within", val: shape });
      },
    });
    for (const button of ui.tools.children)
      button.addEventListener("click", () => this.#choose(button.value));
    for (const [button, factor] of [
      [ui.zoomIn, 1.5],
      [ui.zoomOut, 1 / 1.5],
    ]) {
      button.addEventListener("click", () => {
        this.#view.zoom(factor);
        this.#moved();
      });
    }
    ui.fit.addEventListener("click", () => this.#refit());
    ui.trackBy.addEventListener("change", () => this.show(this.#events));
    new ResizeObserver(([{ contentRect }]) => {
      Object.assign(this.#view, { width: contentRect.width, height: contentRect.height });
      if (this.#autoFits) this.#refit();
      else this.#draw();
    }).observe(ui.svg.parentElement);
    this.#choose("move");
  }

  restart(filter) {
    this.#filter = filter;
    // Keep the fullest earlier picture as a backdrop, so that a narrower filter has some context.
    if (this.#trails.length >= this.#previousTrails.length) this.#previousTrails = this.#trails;
  }

  show(events) {
    this.#events = [...events];
    if (!this.#source || !events.some(({ fields }) => positionOf(fields, this.#source))) {
      this.#takeSourceFrom(events.findLast(({ fields }) => findSource(fields))?.fields);
    }
    if (!this.#source) return;
    this.#trails = trailsOf(events, this.#source, this.#ui.trackBy.value);
    this.#draw();
  }

  get #fences() {
    return this.#filter.filter((each) => isFenceOn(each, this.#source?.key)).map(({ val }) => val);
  }

  #takeSourceFrom(fields) {
    if (!fields) return;
    this.#source = findSource(fields);
    const options = trackCandidates(fields).map((value) => html("option", { value }, value));
    this.#ui.trackBy.replaceChildren(...options, html("option", { value: "" }, "nothing"));
    this.#ui.plot.hidden = false;
  }

  #choose(tool) {
    this.#tools.choose(tool);
    if (tool !== "move") this.#autoFits = false;
    for (const button of this.#ui.tools.children)
      button.ariaPressed = String(button.value === tool);
    this.#ui.svg.dataset.tool = tool;
    setText(this.#ui.plotHint, HINTS[tool]);
    this.#draw();
  }

  #moved() {
    this.#autoFits = false;
    this.#draw();
  }

  #refit() {
    this.#autoFits = true;
    this.#isFitted = false;
    this.#draw();
  }

  #keepInSight() {
    const trails = [...this.#trails, ...this.#previousTrails];
    const positions = [
      ...trails.flatMap(({ points }) => points),
      ...this.#fences.flatMap(ringsOf).flat(),
    ];
    if (positions.length && !(this.#isFitted && positions.every((at) => this.#view.contains(at)))) {
      this.#view.fit(positions);
      this.#isFitted = true;
    }
  }

  #draw() {
    const view = this.#view;
    if (!view.width) return;
    if (this.#autoFits) this.#keepInSight();
    const { draft } = this.#tools;
    this.#ui.svg.replaceChildren(
      layers.graticule(view),
      layers.previousTrails(view, this.#previousTrails),
      ...this.#fences.map((shape) => layers.fence(view, shape, "fence")),
      layers.movers(view, this.#trails),
      ...(draft ? [layers.fence(view, draft, "fence draft")] : []),
      layers.scaleBar(view),
    );
  }
}
