// Converts constraints to and from the text that people read and type. Only the broker evaluates.

import { isObject, parseTyped } from "./json.js";

export const OPERATORS = new Map([
  ["eq", "="],
  ["ne", "≠"],
  ["lt", "<"],
  ["le", "≤"],
  ["gt", ">"],
  ["ge", "≥"],
  ["in", "in"],
  ["nin", "not in"],
  ["prefix", "starts with"],
  ["suffix", "ends with"],
  ["contains", "contains"],
  ["wildcard", "fits"],
  ["exists", "exists"],
]);

const TEXT_OPERATORS = ["prefix", "suffix", "contains", "wildcard"];
const ORDERINGS = ["lt", "le", "gt", "ge"];
const LITERAL = /^(?:true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|".*")$/;
const ALMOST_NUMBER = /^[-+−]?[\d.,]+$/;
const ITEM = /\s*"(?:[^"\\]|\\.)*"\s*|[^,]+/g;
const REF = /^(?:subscriber\.(?:org|id)|partner\..+)$/;

/** A value is read as JSON if it can be, else as text: 7 is a number, 007 and "7" are not. */
export function typedConstraint(key, op, text, { refs = false } = {}) {
  if (!key) throw new Error("name a field");
  if (op === "exists") {
    if (!["", "true", "false"].includes(text)) throw new Error("exists takes true or false");
    return { key, op, val: text !== "false" };
  }
  if (!text) throw new Error('give a value; "" is empty text');
  if (refs && op === "eq" && REF.test(text)) return { key, op, ref: text };
  if (op === "in" || op === "nin") {
    const items = text.replace(/^\[(.*)\]$/, "$1").match(ITEM) ?? [];
    return { key, op, val: items.map((item) => scalar(item.trim())) };
  }
  const val = TEXT_OPERATORS.includes(op) && !text.startsWith('"') ? text : scalar(text);
  if (ORDERINGS.includes(op) && val === text && ALMOST_NUMBER.test(text)) {
    throw new Error("write a number like -0.5 or 1200, or put it in quotes to compare text");
  }
  return { key, op, val };
}

/** A constraint as one line. For `or` and `not`, it is a heading for the filters inside. */
export function describe(constraint) {
  if (Array.isArray(constraint?.or)) return "one of";
  if (Array.isArray(constraint?.not)) return "not";
  if (typeof constraint?.op !== "string") return JSON.stringify(constraint);
  const { key, val, ref } = constraint;
  const op = constraint.op.toLowerCase();
  const subject = isObject(key) ? `${key.lat}, ${key.lon}` : key;
  if (op === "exists" && typeof val === "boolean")
    return `${subject} ${val ? "exists" : "is missing"}`;
  const value = ref ?? (op === "within" ? describeShape(val) : JSON.stringify(val));
  return `${subject} ${OPERATORS.get(op) ?? op} ${value}${constraint.as ? ` as ${constraint.as}` : ""}`;
}

/** Whether this is a `within` of the position at `key`. */
export function isFenceOn(constraint, key) {
  if (String(constraint?.op).toLowerCase() !== "within") return false;
  return isObject(key)
    ? constraint.key?.lat === key.lat && constraint.key?.lon === key.lon
    : constraint.key === key;
}

function describeShape(shape) {
  if (Array.isArray(shape?.bbox)) return `box ${shape.bbox.join(", ")}`;
  if (Array.isArray(shape?.center)) {
    return `${shape.radius_m / 1000} km of ${shape.center.toReversed().join(", ")}`;
  }
  return shape?.coordinates ? `a ${String(shape.type).toLowerCase()}` : JSON.stringify(shape);
}

function scalar(text) {
  return LITERAL.test(text) ? parseTyped(text, "value") : text;
}
