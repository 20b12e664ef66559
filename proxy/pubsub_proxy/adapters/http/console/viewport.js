// Maps degrees to pixels and back. Straight lines in degrees stay straight, as a geofence's edges are.

export const METRES_PER_DEGREE = (6_371_008.8 * Math.PI) / 180;

const MARGIN_PX = 44;
const SPAN_MIN_DEGREES = 0.02;
const SCALE_MIN = 0.5;
const SCALE_MAX = 5e6;

export class Viewport {
  width = 0;
  height = 0;
  /** Pixels per degree of latitude. */
  scale = 1;
  #center = [0, 0];
  /** The length of a degree of longitude, in degrees of latitude. */
  #lonFactor = 1;

  toPixel([lon, lat]) {
    return [
      this.width / 2 + (lon - this.#center[0]) * this.scale * this.#lonFactor,
      this.height / 2 - (lat - this.#center[1]) * this.scale,
    ];
  }

  toDegrees(pixel) {
    const [lon, lat] = this.#unbounded(pixel);
    return [clamp(lon, -180, 180), clamp(lat, -90, 90)];
  }

  /** Rounded to about a pixel, so that a drawn fence has no more digits than were meant. */
  toRoundDegrees(pixel) {
    const digits = Math.max(0, Math.ceil(Math.log10(this.scale)));
    return this.toDegrees(pixel).map((degrees) => +degrees.toFixed(digits));
  }

  contains(position) {
    const [x, y] = this.toPixel(position);
    const edge = MARGIN_PX / 4;
    return x > edge && x < this.width - edge && y > edge && y < this.height - edge;
  }

  fit(positions) {
    const [[west, east], [south, north]] = [0, 1].map((axis) =>
      positions.reduce(
        ([low, high], at) => [Math.min(low, at[axis]), Math.max(high, at[axis])],
        [180, -180],
      ),
    );
    this.#center = [(west + east) / 2, (south + north) / 2];
    this.#lonFactor = Math.max(0.1, Math.cos((this.#center[1] * Math.PI) / 180));
    const across =
      (this.width - 2 * MARGIN_PX) / Math.max(east - west, SPAN_MIN_DEGREES) / this.#lonFactor;
    const down = (this.height - 2 * MARGIN_PX) / Math.max(north - south, SPAN_MIN_DEGREES);
    this.scale = clamp(Math.min(across, down), SCALE_MIN, SCALE_MAX);
  }

  pan(right, down) {
    this.#center = this.toDegrees([this.width / 2 - right, this.height / 2 - down]);
  }

  zoom(factor, pixel = [this.width / 2, this.height / 2]) {
    const anchor = this.#unbounded(pixel);
    this.scale = clamp(this.scale * factor, SCALE_MIN, SCALE_MAX);
    const [x, y] = this.toPixel(anchor);
    this.pan(pixel[0] - x, pixel[1] - y);
  }

  #unbounded([x, y]) {
    return [
      this.#center[0] + (x - this.width / 2) / this.scale / this.#lonFactor,
      this.#center[1] - (y - this.height / 2) / this.scale,
    ];
  }
}

/** The least of 1, 2 and 5 times a power of ten that is at least `least`. */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least);
}

function clamp(value, low, high) {
  return Math.min(high, Math.max(low, value));
}
