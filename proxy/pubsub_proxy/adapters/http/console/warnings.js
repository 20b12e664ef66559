// Shows the broker's warnings about a filter or policy that can hardly mean what it says.

import { html } from "./dom.js";

/** Fills `list` from an answer of the broker's, or with null empties it. */
export function showWarnings(list, answer) {
  const warnings = answer?.warnings ?? [];
  list.replaceChildren(...warnings.map(({ detail }) => html("li", {}, detail)));
}
