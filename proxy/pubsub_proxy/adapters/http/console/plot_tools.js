// Turns the pointer's moves on a plot into panning, zooming and drawn shapes.

import { box, circle, polygon } from "./shapes.js";

const DRAG_PX_MIN = 6;
const CLOSING_PX = 10;
const DRAGGED = { box, circle };

export const HINTS = {
  move: "Draw a shape to make it a geofence",
  box: "Drag from corner to corner",
  circle: "Drag from the centre to the edge",
  polygon: "Click each corner, then the first again",
};

export class PlotTools {
  tool = "move";
  /** The shape that is being drawn, or null. */
  draft = null;
  #view;
  #listener;
  #pressed = null;
  #corners = [];

  /** `listener` has `moved()`, `drafted()` and `done(shape)`, which gets null if drawing is given up. */
  constructor(surface, view, listener) {
    this.#view = view;
    this.#listener = listener;
    const pixelOf = ({ clientX, clientY }) => {
      const { left, top } = surface.getBoundingClientRect();
      return [clientX - left, clientY - top];
    };
    surface.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      surface.setPointerCapture(event.pointerId);
      this.#pressed = pixelOf(event);
    });
    surface.addEventListener("pointermove", (event) => this.#move(pixelOf(event)));
    surface.addEventListener(
      "pointerup",
      (event) => this.#pressed && this.#release(pixelOf(event)),
    );
    surface.addEventListener("pointercancel", () => listener.done(null));
    surface.addEventListener("keydown", ({ key }) => key === "Escape" && listener.done(null));
    const onWheel = (event) => {
      event.preventDefault();
      if (this.#pressed) return;
      view.zoom(2 ** (-Math.sign(event.deltaY) / 4), pixelOf(event));
      listener.moved();
    };
    surface.addEventListener("wheel", onWheel, { passive: false });
  }

  choose(tool) {
    this.tool = tool;
    this.draft = this.#pressed = null;
    this.#corners = [];
  }

  #move(pixel) {
    const at = this.#view.toRoundDegrees(pixel);
    if (this.tool === "move" && this.#pressed) {
      this.#view.pan(pixel[0] - this.#pressed[0], pixel[1] - this.#pressed[1]);
      this.#pressed = pixel;
      return this.#listener.moved();
    }
    if (this.#corners.length) this.draft = polygon([...this.#corners, at]);
    else if (this.tool in DRAGGED && this.#pressed) {
      this.draft = DRAGGED[this.tool](this.#view.toRoundDegrees(this.#pressed), at);
    } else return;
    this.#listener.drafted();
  }

  #release(pixel) {
    const dragged = distance(this.#pressed, pixel) >= DRAG_PX_MIN;
    this.#pressed = null;
    if (this.tool === "polygon") this.#addCorner(pixel);
    else if (this.tool in DRAGGED) this.#listener.done(dragged ? this.draft : null);
  }

  #addCorner(pixel) {
    const corners = this.#corners;
    const isNear = (corner) => corner && distance(this.#view.toPixel(corner), pixel) < CLOSING_PX;
    // A double click ends it too, by landing on the last corner.
    if (!isNear(corners[0]) && !isNear(corners.at(-1)))
      corners.push(this.#view.toRoundDegrees(pixel));
    else if (corners.length >= 3) this.#listener.done(polygon(corners));
  }
}

function distance([x1, y1], [x2, y2]) {
  return Math.hypot(x2 - x1, y2 - y1);
}
