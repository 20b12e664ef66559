// The Partners page: the org's register, a form to edit one entry, and all that this partner can get.

/** @import { Kind } from "../editing/editor.js" */
/** @import { Listing } from "../editing/frame.js" */
/** @import { Policy } from "../policies/draft.js" */
/** @import { Context, Page } from "../shell/session.js" */
/** @import { Draft, Partner } from "./draft.js" */
import { formatScalars } from "../core/scalars.js";
import { h } from "../core/view.js";
import { Collection } from "../editing/collection.js";
import { Conflict } from "../editing/documents.js";
import { Editor } from "../editing/editor.js";
import { editingPage } from "../editing/frame.js";
import { badge } from "../widgets/display.js";
import { NO_SEARCH } from "../widgets/search.js";
import {
  DEFAULT_ENTRY,
  partnerDraftOf,
  partnerProblem,
  partnerTerms,
  readPartner,
  rebasedPartner,
} from "./draft.js";
import { partnerForm, TAKING_ALL, TAKING_REGISTERED } from "./form.js";
import { grantsCard } from "./grants.js";

/** @type {Kind<Partner, Draft>} */
const PARTNER = {
  noun: "partner",
  plural: "partners",
  key: "org",
  draftOf: partnerDraftOf,
  read: readPartner,
  asNew: (draft) => ({ ...draft, stored: null }),
  rebased: rebasedPartner,
  termsOf: partnerTerms,
  problemOf: partnerProblem,
};

/**
 * @param {Context} context
 * @returns {Page}
 */
export function start(context) {
  const editor = new Editor(context, PARTNER);
  /** @type {Collection<Policy>} */
  const policies = new Collection(context, "/v1/policies", {}, ({ id }) => id);
  /** @type {Listing<Partner>} */
  const listing = {
    search: context.store(NO_SEARCH),
    textOf: ({ org, tags, values, suspended }) =>
      [org, ...tags, ...Object.values(values), suspended ? "suspended" : ""].join(" "),
    detailsOf: ({ org, tags }) =>
      h("small", {}, org === DEFAULT_ENTRY ? "all other orgs" : formatScalars(tags) || "no tags"),
    stateOf: ({ suspended }) => suspended && badge("Suspended", "bad"),
    whenEmpty:
      "No partners yet. Add the orgs that you deal with, and write policies for their tags.",
  };
  const actions = {
    onSave: () =>
      editor.save(async (draft, partner) =>
        draft.opensHistory ? { ...partner, since: null } : partner,
      ),
    onSuspend: () => toggleSuspension(context, editor),
    focus: context.focus,
  };
  return {
    onShow: (params) => Promise.all([editor.show(params), policies.load()]),
    unsaved: () => editor.state.drafts.size > 0,
    view: () =>
      editingPage(editor, listing, (draft) => [
        partnerForm(editor, draft, actions),
        draft.org !== DEFAULT_ENTRY &&
          grantsCard(editor.stored, readPartner(draft).document, policies),
      ]),
  };
}

/**
 * Writes only the flag, so that unsaved tags stay unsaved.
 * @param {Context} context
 * @param {Editor<Partner, Draft>} editor
 */
function toggleSuspension(context, editor) {
  const { stored } = editor;
  const suspended = !stored?.suspended;
  const [verb, ofOrg] = suspended
    ? ["Suspend", "At once, neither org gets the other's events, whatever any policy says."]
    : ["Resume", "Its policies count again, and it can replay the events of the suspension."];
  const ofDefault = suspended ? TAKING_REGISTERED : TAKING_ALL;
  return editor.attempt(suspended ? "Suspending" : "Resuming", async (org) => {
    const effect = org === DEFAULT_ENTRY ? ofDefault : ofOrg;
    if (!(await editor.confirm(`${verb} ${org}?`, effect, verb))) return;
    const write = (/** @type {Partner | null} */ base) =>
      editor.write(org, base, { ...base, suspended });
    const written = await write(stored).catch((error) => {
      // A colleague's edit must not hold up a suspension, so it is made on top of that edit.
      if (suspended && error instanceof Conflict) return write(error.current);
      throw error;
    });
    editor.merge(org, written);
    context.announce(`${suspended ? "Suspended" : "Resumed"} ${org}`);
  });
}
