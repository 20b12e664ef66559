// A partner's entry while it is being edited, as plain data, and the entry that it stands for.

/** @import { Problem } from "../core/problems.js" */
/** @import { Terms } from "../widgets/terms.js" */
import { nameProblem } from "../core/problems.js";
import { formatScalars, formatText, parseScalars, parseText, splitItems } from "../core/scalars.js";
import { capitalized, messageOf } from "../core/text.js";
import { rebased } from "../editing/state.js";

/**
 * @typedef {object} Partner
 * @property {string} org
 * @property {string[]} tags
 * @property {Record<string, unknown[]>} values
 * @property {boolean} suspended
 * @property {string} [etag]
 */
/**
 * @typedef {object} Draft
 * @property {Partner | null} stored The version that it was opened from.
 * @property {string} org
 * @property {string} tags
 * @property {{id: number, name: string, values: string}[]} lists
 * @property {boolean} isSuspended
 * @property {boolean} opensHistory Whether what it adds counts for earlier events too.
 */

/** The entry that stands for each publisher which has none. It can only be suspended. */
export const DEFAULT_ENTRY = "*";

/**
 * @param {Partner | null} stored
 * @returns {Draft}
 */
export function partnerDraftOf(stored) {
  return {
    stored,
    org: formatText(stored?.org ?? ""),
    tags: formatScalars(stored?.tags ?? []),
    lists: Object.entries(stored?.values ?? {}).map(([name, values], id) => ({
      id,
      name: formatText(name),
      values: formatScalars(values),
    })),
    isSuspended: stored?.suspended ?? false,
    opensHistory: false,
  };
}

/**
 * With any error, the result is incomplete, and must not be stored.
 * @param {Draft} draft
 * @returns {{document: Partner, errors: Problem[]}}
 */
export function readPartner(draft) {
  /** @type {Problem[]} */
  const errors = [];
  /** @type {(part: string, message: string | null | undefined) => unknown} */
  const check = (part, message) => message && errors.push({ id: `partner-${part}`, message });
  const org = parseText(draft.org);
  check("org", org === DEFAULT_ENTRY ? null : nameProblem(org));
  const tags = [...new Set(splitItems(draft.tags).map(parseText))];
  check("tags", tags.map(nameProblem).find(Boolean));
  /** @type {Map<string, unknown[]>} */
  const lists = new Map();
  for (const list of draft.lists) {
    const name = parseText(list.name);
    check(`${list.id}-name`, lists.has(name) ? "Another list has this name" : nameProblem(name));
    try {
      lists.set(name, parseScalars(list.values));
    } catch (error) {
      check(`${list.id}-values`, messageOf(error));
    }
  }
  const values = Object.fromEntries(lists);
  return { document: { org, tags, values, suspended: draft.isSuspended }, errors };
}

/**
 * Carries over each tag and value that the user added or removed, and not their whole lists, which
 * would give back what a colleague has taken away. A draft with an error stays as it is.
 * @param {Draft} draft
 * @param {Draft} base
 * @param {Draft} newer
 * @returns {Draft}
 */
export function rebasedPartner(draft, base, newer) {
  if (readPartner(draft).errors.length) return draft;
  const versions = [draft, base, newer].map((each) => readPartner(each).document);
  const lists = versions.map(({ values }) => new Map(Object.entries(values)));
  const names = merged(lists.map((each) => [...each.keys()]));
  const values = [...new Set([...names, ...lists[0].keys()])].flatMap((name) => {
    const items = merged(lists.map((each) => each.get(name) ?? []));
    return names.includes(name) || items.length ? [[name, items]] : [];
  });
  const tags = merged(versions.map((each) => each.tags));
  const typed = partnerDraftOf({ ...versions[2], tags, values: Object.fromEntries(values) });
  return { ...rebased(draft, base, newer), tags: typed.tags, lists: typed.lists };
}

/**
 * @template Item
 * @param {Item[][]} versions The user's, the one that it was opened from, and the newer one.
 */
function merged(versions) {
  const [mine, base, newer] = versions.map((items) => new Set(items));
  const kept = [...newer].filter((item) => mine.has(item) || !base.has(item));
  return [...new Set([...kept, ...[...mine].filter((item) => !base.has(item))])];
}

/**
 * @param {Draft} draft
 * @returns {Draft}
 */
export function withBlankList(draft) {
  const id = draft.lists.reduce((highest, list) => Math.max(highest, list.id), -1) + 1;
  return { ...draft, lists: [...draft.lists, { id, name: "", values: "" }] };
}

/**
 * Puts an error of the broker at the control that it is about.
 * @param {Draft} draft
 * @param {{field: string | null, detail: string}} refusal
 * @returns {Problem}
 */
export function partnerProblem({ lists }, { field, detail }) {
  const member = field?.replace(/\[\d+\]$/, "");
  const list = lists.find(({ name }) => member === `values.${parseText(name)}`);
  const part = member === "org" || member === "tags" ? member : list && `${list.id}-values`;
  return {
    id: part ? `partner-${part}` : "",
    message: capitalized(detail.replace(`${field}: `, "")),
  };
}

/**
 * @param {Partner} partner
 * @returns {Terms}
 */
export function partnerTerms({ tags, values, suspended }) {
  /** @type {[string, string[]][]} */
  const lists = Object.entries(values).map(([name, each]) => [
    `List ${name}`,
    [formatScalars(each)],
  ]);
  return new Map([
    ["Tags", [formatScalars(tags) || "None"]],
    ...lists,
    ["Suspended", [suspended ? "Yes" : "No"]],
  ]);
}
