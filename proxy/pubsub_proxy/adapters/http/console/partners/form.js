// Draws the form of one partner's entry.

/** @import { Editor } from "../editing/editor.js" */
/** @import { Context } from "../shell/session.js" */
/** @import { Draft, Partner } from "./draft.js" */
import { messageAt } from "../core/problems.js";
import { h } from "../core/view.js";
import { formCard } from "../editing/frame.js";
import { button, checkField, textField } from "../widgets/controls.js";
import { notice } from "../widgets/display.js";
import { DEFAULT_ENTRY, withBlankList } from "./draft.js";

const DELETING =
  "It loses all that its tags and lists gave it, history included. Policies that name the org, " +
  "or everyone, still cover it; to stop those too, suspend it instead.";
const DELETING_SUSPENDED =
  "This lifts its suspension: policies that name the org, or everyone, cover it again.";
const SUSPENDED = "Suspended: neither org gets the other's events.";
export const TAKING_ALL = "Your org then takes events from any org that grants it some.";
export const TAKING_REGISTERED = "Your org takes events only from the orgs in this list.";

/**
 * @param {Editor<Partner, Draft>} editor
 * @param {Draft} draft
 * @param {{onSave: () => void, onSuspend: () => void, focus: Context["focus"]}} actions
 */
export function partnerForm(editor, draft, { onSave, onSuspend, focus }) {
  const [{ stored }, { errors }, busy] = [draft, editor, editor.state.isWriting];
  // A draft may be older than the entry, and must not show a suspension that has been lifted.
  const isSuspended = editor.stored?.suspended;
  const isDefault = draft.org === DEFAULT_ENTRY;
  const deleting = stored?.suspended ? DELETING_SUSPENDED : DELETING;
  /** @type {(part: "org" | "tags", label: string, more: object) => ReturnType<typeof textField>} */
  const input = (part, label, more) =>
    textField({
      id: `partner-${part}`,
      label,
      value: draft[part],
      error: messageAt(errors, `partner-${part}`),
      onInput: (text) => editor.edit({ [part]: text }),
      ...more,
    });
  /** @type {(part: "opensHistory" | "isSuspended", label: string) => ReturnType<typeof checkField>} */
  const check = (part, label) =>
    checkField({
      id: `partner-${part}`,
      label,
      checked: draft[part],
      onInput: (checked) => editor.edit({ [part]: checked }),
    });
  return formCard(
    editor,
    {
      onSave,
      onDelete: () => editor.remove(isDefault ? TAKING_ALL : deleting),
      action: editor.stored && button(isSuspended ? "Resume" : "Suspend", onSuspend, { busy }),
    },
    isSuspended && notice(isDefault ? TAKING_REGISTERED : SUSPENDED, "wait"),
    !stored &&
      input("org", "Org", {
        readonly: busy,
        hint: "Exactly as in its credentials, which the broker cannot check; or * for all others.",
      }),
    !isDefault &&
      input("tags", "Tags", { hint: "With commas between them. A policy can be for a tag." }),
    !isDefault && lists(editor, draft, focus),
    h(
      "div",
      {},
      !isDefault && check("opensHistory", "What I add now counts for all retained history too"),
      !stored && check("isSuspended", "Suspend it from the start"),
    ),
  );
}

/**
 * @param {Editor<Partner, Draft>} editor
 * @param {Draft} draft
 * @param {Context["focus"]} focus
 */
function lists(editor, draft, focus) {
  const { errors } = editor;
  const edit = (/** @type {Partial<Draft>} */ changes) => editor.edit(changes);
  const items = draft.lists.map((list) => {
    /** @type {(part: "name" | "values", label: string) => any} */
    const bound = (part, label) => ({
      id: `partner-${list.id}-${part}`,
      label,
      value: list[part],
      error: messageAt(errors, `partner-${list.id}-${part}`),
      onInput: (/** @type {string} */ text) =>
        edit({
          lists: draft.lists.map((each) => (each === list ? { ...list, [part]: text } : each)),
        }),
    });
    const remove = () => {
      edit({ lists: draft.lists.filter((each) => each !== list) });
      focus("partner-add");
    };
    const hint = 'With commas or line breaks between them. 7 is a number, and "7" is text.';
    return h(
      "li",
      { key: list.id },
      h(
        "div",
        { class: "list" },
        textField(bound("name", "Name of the list")),
        textField({ ...bound("values", "Values"), rows: 3, hint }),
      ),
      button("×", remove, { kind: "quiet", "aria-label": `Remove the list ${list.name}` }),
    );
  });
  const add = () => {
    const { lists } = withBlankList(draft);
    edit({ lists });
    focus(`partner-${lists[lists.length - 1].id}-name`);
  };
  return h(
    "fieldset",
    { class: "stack" },
    h("legend", {}, "Lists of values"),
    items.length
      ? h("ul", { class: "constraints" }, items)
      : h("p", { class: "hint" }, "A policy can pick events by a list, such as account numbers."),
    h("div", {}, button("Add a list", add, { id: "partner-add" })),
  );
}
