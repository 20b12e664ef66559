// Shows the broker's warnings about a filter or policy that is valid, but probably a mistake.

import { html } from "./dom.js";

/** Fills `list` with the warnings in a response. Null empties it. */
export function showWarnings(list, answer) {
  const warnings = answer?.warnings ?? [];
  list.replaceChildren(...warnings.map(({ detail }) => html("li", {}, detail)));
}
