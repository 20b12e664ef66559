// Converts a policy's `fields` to and from text, an entry a line, so that no entry is changed.

import { escapeInvisible } from "./dom.js";
import { parseTyped } from "./json.js";

const STARTS_AS_JSON = /^["{]/;

/** An object is written as JSON, and so is a path that `parseLines` would otherwise misread. */
export function formatLines(fields) {
  const isBare = (entry) =>
    typeof entry === "string" &&
    entry === escapeInvisible(entry.trim()) &&
    !STARTS_AS_JSON.test(entry);
  return fields
    .map((entry) => (isBare(entry) ? entry : escapeInvisible(JSON.stringify(entry))))
    .join("\n");
}

export function parseLines(text) {
  return text
    .split("\n")
    .map((line) => line.trim())
    .map((line, index) =>
      STARTS_AS_JSON.test(line) ? parseTyped(line, `line ${index + 1} of the fields`) : line,
    )
    .filter((entry) => entry !== "");
}
