// The layers of the plot. Each exported function returns one, as SVG for a given viewport.

import { svg } from "./dom.js";
import { ringsOf } from "./shapes.js";
import { METRES_PER_DEGREE, roundStep } from "./viewport.js";

const GRID_PX_MIN = 80;
const COLOURS = 8;
const LABELLED_TRAILS_MAX = 40;
const LABEL_CHARS_MAX = 20;
const LABEL_CHAR_PX = 6.5;
const LABEL_HEIGHT_PX = 13;

export function graticule(view) {
  const [west, north] = view.toDegrees([0, 0]);
  const [east, south] = view.toDegrees([view.width, view.height]);
  const step = roundStep(GRID_PX_MIN / view.scale);
  const lonStep = roundStep(GRID_PX_MIN / (view.toPixel([1, 0])[0] - view.toPixel([0, 0])[0]));
  const lines = [];
  for (const lon of multiples(lonStep, west, east)) {
    const [x] = view.toPixel([lon, 0]);
    lines.push(svg("path", { d: `M${x},0V${view.height}` }));
    lines.push(svg("text", { x: x + 5, y: view.height - 7 }, degrees(lon, "E", "W")));
  }
  for (const lat of multiples(step, south, north)) {
    const [, y] = view.toPixel([0, lat]);
    lines.push(svg("path", { d: `M0,${y}H${view.width}` }));
    if (y < view.height - 20) lines.push(svg("text", { x: 8, y: y - 5 }, degrees(lat, "N", "S")));
  }
  return svg("g", { class: "graticule" }, ...lines);
}

export function scaleBar(view) {
  const metres = roundStep((50 / view.scale) * METRES_PER_DEGREE);
  const length = (metres / METRES_PER_DEGREE) * view.scale;
  const [x, y] = [view.width - 16, 28];
  return svg(
    "g",
    { class: "scale" },
    svg("path", { d: `M${x},${y - 4}v4h${-length}v-4` }),
    svg(
      "text",
      { x: x - length / 2, y: y - 7 },
      metres < 1000 ? `${metres} m` : `${metres / 1000} km`,
    ),
  );
}

export function fence(view, shape, kind) {
  return svg("path", {
    class: kind,
    d: ringsOf(shape)
      .map((ring) => `${line(view, ring)}Z`)
      .join(""),
  });
}

/** The trails from before the filter changed. With no map beneath, they help to orient. */
export function previousTrails(view, trails) {
  return svg("path", {
    class: "shadows",
    d: trails.map(({ points }) => `${line(view, points)}h0`).join(""),
  });
}

/** Each trail, with a dot and a label at its latest position. */
export function movers(view, trails) {
  const taken = [];
  const drawn = trails.map(({ name, points }) => {
    const [x, y] = view.toPixel(points.at(-1));
    const isProminent = name !== undefined && trails.length <= LABELLED_TRAILS_MAX;
    const parts = [svg("circle", { cx: x, cy: y, r: isProminent ? 5 : 3 })];
    if (points.length > 1) parts.unshift(svg("path", { d: line(view, points) }));
    const label = name?.slice(0, LABEL_CHARS_MAX);
    if (isProminent && reserveLabel(taken, x, y, label.length * LABEL_CHAR_PX)) {
      parts.push(svg("text", { x: x + 9, y: y + 4 }, label));
    }
    return svg("g", { class: `mover colour-${colourOf(name ?? "")}` }, ...parts);
  });
  return svg("g", {}, ...drawn);
}

function line(view, points) {
  return `M${points.map((at) => view.toPixel(at).map((px) => px.toFixed(1))).join("L")}`;
}

/** Adds a label's box to `taken` unless it overlaps one there. Truthy if it was added. */
function reserveLabel(taken, x, y, width) {
  const overlaps = (other) =>
    Math.abs(other.y - y) < LABEL_HEIGHT_PX && x < other.x + other.width && other.x < x + width;
  return !taken.some(overlaps) && taken.push({ x, y, width });
}

function colourOf(name) {
  return (
    [...name.slice(-LABEL_CHARS_MAX)].reduce(
      (hash, each) => (hash * 31 + each.codePointAt(0)) % 9973,
      0,
    ) % COLOURS
  );
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step);
  return Array.from(
    { length: Math.floor(high / step) - first + 1 },
    (_, index) => (first + index) * step,
  );
}

function degrees(value, positive, negative) {
  return `${+Math.abs(value).toFixed(6)}°${value > 0 ? positive : value < 0 ? negative : ""}`;
}
