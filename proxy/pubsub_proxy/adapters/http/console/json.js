// Reads JSON as the broker does: integers are exact at any size, and a repeated key is refused.

const LONG_INTEGER = /\d{16}/;
// `leaves` stops descending here. Each path repeats its prefix, so long ones could fill the memory.
const PREFIX_CHARS_MAX = 200;
const TOKEN = /("(?:[^"\\]|\\.)*")(\s*:)?|[{}]/g;

/** An integer that a JavaScript number cannot hold becomes raw JSON, and is written back as it is. */
export function parse(text) {
  if (!LONG_INTEGER.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_key, value, context) => {
    if (typeof value !== "number" || Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
    if (!JSON.rawJSON) throw new Error("this browser would round a large integer; use a newer one");
    return JSON.rawJSON(context.source);
  });
}

/** Reads what a person typed. `what` names it in errors. */
export function parseTyped(text, what) {
  try {
    JSON.parse(text, (_key, value) => {
      if (value === Infinity || value === -Infinity) throw new Error("a number is too large");
      return value;
    });
    refuseRepeatedKeys(text);
    return parse(text);
  } catch (error) {
    throw new Error(`${what}: ${error.message}`);
  }
}

export function isNumber(value) {
  return typeof value === "number" || Boolean(JSON.isRawJSON?.(value));
}

export function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !isNumber(value);
}

/** The event's first `countMax` leaf values, in a Map by path as a filter would write it. */
export function leaves(event, countMax = Infinity) {
  const found = new Map();
  const visit = (object, prefix) => {
    for (const [name, value] of Object.entries(object)) {
      if (found.size >= countMax) return;
      const path = prefix + name.replace(prefix ? /[.\\]/g : /^\$|[.\\]/g, "\\$&");
      const opens = isObject(value) && path.length < PREFIX_CHARS_MAX && Object.keys(value).length;
      if (opens) visit(value, `${path}.`);
      else found.set(path, value);
    }
  };
  visit(event, "");
  return found;
}

function refuseRepeatedKeys(text) {
  const open = [];
  for (const [token, string, colon] of text.matchAll(TOKEN)) {
    if (token === "{") open.push(new Set());
    else if (token === "}") open.pop();
    else if (colon) {
      const key = JSON.parse(string);
      if (open.at(-1).has(key)) throw new Error(`the key ${string} is repeated in its object`);
      open.at(-1).add(key);
    }
  }
}
