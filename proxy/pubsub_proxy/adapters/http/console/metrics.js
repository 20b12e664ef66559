// Reads Prometheus's text format, and works out rates from two readings.

const SAMPLE = /^pubsub_sgx_(\w+)(\{.*\})? (\S+)$/gm;

export class Reading {
  #series = new Map();

  constructor(text, atS) {
    this.atS = atS;
    for (const [, name, labels = "", value] of text.matchAll(SAMPLE)) {
      if (!this.#series.has(name)) this.#series.set(name, new Map());
      this.#series.get(name).set(labels, Number(value));
    }
  }

  /** `label` picks series, and is written as in the text: `state="live"`. */
  sum(name, label) {
    return this.#picked(name, label).reduce((total, [, value]) => total + value, 0);
  }

  max(name) {
    return Math.max(0, ...this.#picked(name).map(([, value]) => value));
  }

  /** The rise per second since `earlier`, or NaN without one. A counter that fell was reset. */
  rate(earlier, name, label) {
    if (!earlier) return NaN;
    const rises = this.#picked(name, label).map(([labels, value]) => {
      const before = earlier.#series.get(name)?.get(labels) ?? 0;
      return value < before ? value : value - before;
    });
    return rises.reduce((total, rise) => total + rise, 0) / (this.atS - earlier.atS);
  }

  #picked(name, label = "") {
    return [...(this.#series.get(name) ?? [])].filter(([labels]) => labels.includes(label));
  }
}
