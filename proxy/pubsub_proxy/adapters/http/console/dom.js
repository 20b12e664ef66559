// Helpers that build DOM elements. None parses markup, so other orgs' data can only become text.

// Control characters, line and paragraph separators, the marks that reorder text, and spaces of no
// width. The two joiners are left, since some scripts and emoji need them.
const INVISIBLE =
  /[\x00-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]/g;

/** Shows those characters as \u escapes, so that none can hide or reorder the text around it. */
export function escapeInvisible(text) {
  return text.replace(
    INVISIBLE,
    (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function html(tag, attributes, ...children) {
  return build(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Sets an element's text. A badge also takes a tone: "good", "bad" or "wait". */
export function setText(element, text, tone = "") {
  element.textContent = escapeInvisible(text);
  element.dataset.tone = tone;
}

/** The elements under `root` that have a `data-ref`, by that name. */
export function refsOf(root) {
  const named = [...root.querySelectorAll("[data-ref]")].map((each) => [each.dataset.ref, each]);
  return { root, ...Object.fromEntries(named) };
}

export function fromTemplate(id) {
  return refsOf(document.importNode(document.getElementById(id).content.firstElementChild, true));
}

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** An attribute whose value is a function becomes an event listener. */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(
    ...children.map((child) => (typeof child === "string" ? escapeInvisible(child) : child)),
  );
  return element;
}
