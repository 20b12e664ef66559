// Edits a filter, a constraint at a time or as JSON, and shows why each holds or does not.

import { OPERATORS, describe, typedConstraint } from "./constraints.js";
import { escapeInvisible, fromTemplate, html, setText } from "./dom.js";
import { parseTyped } from "./json.js";

let editors = 0;

export class FilterEditor {
  #ui = fromTemplate("filter-editor");
  #filter = [];
  #onChange;
  #refs;

  /** With `refs`, a value may be a ref, such as `subscriber.org`, as in a policy. */
  constructor(parent, onChange, { refs = false } = {}) {
    this.#onChange = onChange;
    this.#refs = refs;
    const ui = this.#ui;
    ui.key.setAttribute("list", (ui.keys.id = `filter-keys-${++editors}`));
    ui.op.append(...[...OPERATORS].map(([value, label]) => html("option", { value }, label)));
    ui.add.addEventListener("click", () => this.#attempt(() => this.#add()));
    ui.adder.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.target === ui.add) return;
      event.preventDefault(); // It would submit a form around the editor.
      ui.add.click();
    });
    ui.toggle.addEventListener("click", () => this.#attempt(() => this.#toggle()));
    parent.append(ui.root);
    this.explain([]);
  }

  get filter() {
    return this.#filter;
  }

  set filter(filter) {
    this.#filter = filter;
    this.#ui.key.value = this.#ui.value.value = "";
    this.#showJson(false);
    setText(this.#ui.error, "");
    this.explain([]);
  }

  /** Applies whatever is typed but not yet added, so that it is not lost, and returns the filter. */
  finish() {
    if (!this.#ui.json.hidden) this.#toggle();
    else if (this.#ui.key.value || this.#ui.value.value) this.#add();
    return this.#filter;
  }

  suggest(paths) {
    this.#ui.keys.replaceChildren(...paths.map((value) => html("option", { value })));
  }

  /** Redraws the constraints, each with its entry of the `constraints` from /v1/explain. */
  explain(entries) {
    const items = this.#filter.map((constraint, index) => {
      const label = escapeInvisible(`Remove ${describe(constraint)}`);
      const click = () => this.#change(this.#filter.toSpliced(index, 1));
      const remove = html(
        "button",
        { type: "button", class: "quiet", "aria-label": label, click },
        "×",
      );
      return item(constraint, entries[index], remove);
    });
    const everything = html("li", { class: "hint" }, "No constraints: every event matches.");
    this.#ui.list.replaceChildren(...(items.length ? items : [everything]));
  }

  #add() {
    const { key, op, value } = this.#ui;
    const added = typedConstraint(key.value.trim(), op.value, value.value.trim(), {
      refs: this.#refs,
    });
    this.#change([...this.#filter, added]);
    key.focus();
  }

  #toggle() {
    if (this.#ui.json.hidden) {
      const lines = this.#filter.map((constraint) => escapeInvisible(JSON.stringify(constraint)));
      this.#ui.json.value = `[${lines.join(",\n ")}]`;
      return this.#showJson(true);
    }
    const typed = parseTyped(this.#ui.json.value, "filter");
    this.#change(Array.isArray(typed) ? typed : [typed]);
  }

  #showJson(shown) {
    this.#ui.json.hidden = !shown;
    this.#ui.builder.hidden = shown;
    setText(this.#ui.toggle, shown ? "Apply" : "Edit as JSON");
  }

  #change(filter) {
    this.filter = filter;
    this.#onChange();
  }

  #attempt(action) {
    try {
      action();
    } catch (error) {
      setText(this.#ui.error, error.message);
    }
  }
}

function item(constraint, entry, ...controls) {
  const branches = [constraint?.or, [constraint?.not]].find(Array.isArray).filter(Array.isArray);
  const explained = entry?.or ?? [entry?.not];
  const inner = branches.map((branch, index) =>
    html("ul", {}, ...branch.map((each, place) => item(each, explained[index]?.[place]))),
  );
  const mark = entry && { "aria-label": entry.holds ? "holds" : "does not hold", role: "img" };
  return html(
    "li",
    { "data-tone": entry ? (entry.holds ? "good" : "bad") : "" },
    html("span", { class: "mark", ...mark }),
    html(
      "div",
      {},
      html("code", {}, describe(constraint)),
      html("small", {}, entry?.reason ?? ""),
      ...inner,
    ),
    ...controls,
  );
}
