// The Policies page: the org's policies, a form to edit one, and a preview of their effect.

/** @import { Kind } from "../editing/editor.js" */
/** @import { Partner } from "../partners/draft.js" */
/** @import { Context, Page } from "../shell/session.js" */
/** @import { Draft, Policy } from "./draft.js" */
/** @import { Inputs } from "./preview.js" */
/** @import { State } from "./questions.js" */
import { clockOffsetMs } from "../core/clock.js";
import { messageOf } from "../core/text.js";
import { h } from "../core/view.js";
import { Collection } from "../editing/collection.js";
import { hasStatus } from "../editing/documents.js";
import { Editor } from "../editing/editor.js";
import { editingPage } from "../editing/frame.js";
import { rebased } from "../editing/state.js";
import { DEFAULT_ENTRY } from "../partners/draft.js";
import { badge } from "../widgets/display.js";
import { NO_SEARCH } from "../widgets/search.js";
import { describeGroup } from "./audience.js";
import { questionBeforeSaving } from "./confirmation.js";
import { asNew, policyDraftOf, readPolicy } from "./draft.js";
import { Explainer, explain } from "./explainer.js";
import { policyForm } from "./form.js";
import { fromNow } from "./narrowing.js";
import { NO_INPUTS } from "./preview.js";
import { previewCard } from "./preview_view.js";
import { labelled, problemOf, warningsOf } from "./problems.js";
import { checkOf, previewOf, sampleOf } from "./questions.js";
import { recentEvents, typesByPath } from "./samples.js";
import { lapseOf, summaryOf, termsOf } from "./words.js";

/** @type {Kind<Policy, Draft>} */
const POLICY = {
  noun: "policy",
  plural: "policies",
  key: "id",
  draftOf: policyDraftOf,
  read: readPolicy,
  asNew,
  rebased,
  termsOf,
  problemOf,
};
const UNCHECKED = {
  warnings: [{ detail: "it is too large to be checked against the sample event" }],
};

/**
 * @param {Context} context
 * @returns {Page}
 */
export function start(context) {
  return new PoliciesPage(context);
}

class PoliciesPage {
  #context;
  #store;
  #search;
  #editor;
  /** @type {Collection<Partner>} */
  #partners;
  #check;
  #preview;
  #previewedKey = "";

  /** @param {Context} context */
  constructor(context) {
    this.#context = context;
    this.#store = context.store(/** @type {State} */ ({ preview: NO_INPUTS, samples: [] }));
    this.#search = context.store(NO_SEARCH);
    this.#editor = new Editor(context, POLICY, () => this.#follow());
    this.#partners = new Collection(context, "/v1/partners", {}, ({ org }) => org);
    this.#check = new Explainer(context);
    this.#preview = new Explainer(context);
  }

  /** @param {URLSearchParams} params */
  async onShow(params) {
    const loads = [this.#editor.show(params), this.#partners.load()];
    if (params.has("org")) this.#editPreview({ org: params.get("org") });
    recentEvents(this.#context).then(
      (samples) => {
        this.#store.update((state) => ({ ...state, samples }));
        this.#follow();
      },
      () => {}, // The form still works, and offers the paths of an event that the user pastes.
    );
    await Promise.all(loads);
    this.#follow();
  }

  unsaved() {
    return this.#editor.state.drafts.size > 0;
  }

  view() {
    /** @type {import("../editing/frame.js").Listing<Policy>} */
    const listing = {
      search: this.#search,
      textOf: (policy) => [policy.id, policy.group, ...termsOf(policy).values()].join(" "),
      detailsOf: (policy) => [
        h("span", {}, describeGroup(policy.group)),
        h("small", {}, summaryOf(policy)),
      ],
      stateOf: (policy) => [lapseOf(policy, Date.now())].map((lapse) => lapse && badge(lapse)),
      whenEmpty: "No policies, so nothing is shared.",
    };
    return editingPage(this.#editor, listing, (draft) => [
      this.#form(draft),
      this.#previewCard(draft),
    ]);
  }

  /** @param {Draft} draft */
  #form(draft) {
    const editor = this.#editor;
    const form = {
      draft,
      edit: (/** @type {Partial<Draft>} */ changes) => editor.edit(changes),
      focus: this.#context.focus,
      errors: editor.errors,
      warnings: this.#warningsOf(draft, this.#check.reply?.answer),
      paths: [...this.#types().keys()],
      partners: partnersOf(this.#partners),
    };
    return policyForm(editor, form, () => editor.save((...both) => this.#confirmed(...both)));
  }

  /** @param {Draft} draft */
  #previewCard(draft) {
    const { reply } = this.#preview;
    const error = reply?.error;
    let failure = error ? messageOf(error) : "";
    if (hasStatus(error, 400) && error.field?.startsWith("policy")) {
      failure = labelled(problemOf(draft, error));
    }
    const edit = (/** @type {Partial<Inputs>} */ changes) => this.#editPreview(changes);
    const orgs = [...partnersOf(this.#partners).keys()];
    return previewCard(this.#previewOf(draft), reply, { failure, edit, orgs });
  }

  /**
   * What to store, once the user has seen all that is doubtful about it. Null if they give up.
   * @param {Draft} draft
   * @param {Policy} policy
   */
  async #confirmed(draft, policy) {
    // Asked afresh, since a save can come before the answer to the last keystroke.
    const question = checkOf(draft, sampleOf(this.#store.state).event);
    const answer = await explain(this.#context, question).catch((error) => {
      if (hasStatus(error, 413)) return UNCHECKED;
      throw error;
    });
    // By the broker's clock, rounded up: a browser's could take a start that lies ahead for past.
    const { client, signal } = this.#context;
    const offsetMs = await clockOffsetMs(client, signal);
    const nowMs = Date.now() + offsetMs + 1000;
    const doubt = questionBeforeSaving(draft, policy, this.#warningsOf(draft, answer), nowMs);
    const choice = doubt ? await this.#context.ask(doubt) : "save";
    if (choice === null) return null;
    const startsNow = choice === "from now" || policy.since === undefined;
    return startsNow ? fromNow(draft.stored, policy, Date.now() + offsetMs) : policy;
  }

  /**
   * @param {Draft} draft
   * @param {any} answer That of /v1/explain, if it has come.
   */
  #warningsOf(draft, answer) {
    const known = { remarks: answer?.warnings ?? [], types: this.#types(), nowMs: Date.now() };
    return warningsOf(draft, readPolicy(draft).document, known);
  }

  /** @param {Draft} draft */
  #previewOf(draft) {
    const stored = {
      ownOrg: this.#context.account.org,
      policies: [...this.#editor.documents.state.items.values()],
      partners: partnersOf(this.#partners),
    };
    return previewOf(this.#store.state, draft, stored, Date.now());
  }

  #types() {
    const { state } = this.#store;
    return typesByPath([sampleOf(state).event, ...state.samples.map(({ data }) => data)]);
  }

  /** @param {Partial<Inputs>} changes */
  #editPreview(changes) {
    this.#store.update((state) => ({ ...state, preview: { ...state.preview, ...changes } }));
    this.#follow();
  }

  /** Keeps the warnings and the preview in step with whatever has changed. */
  #follow() {
    const { key, draft, documents } = this.#editor;
    if (key !== this.#previewedKey) {
      // The preview keeps its event, and goes over to the audience of the policy that is now open.
      this.#previewedKey = key;
      const { event, topic } = this.#store.state.preview;
      this.#store.update((state) => ({ ...state, preview: { ...NO_INPUTS, event, topic } }));
    }
    const { event } = sampleOf(this.#store.state);
    this.#check.follow(draft && checkOf(draft, event), null);
    this.#preview.follow(draft && this.#previewOf(draft).question, documents.state.items);
  }
}

/**
 * The register by org, without its default entry, which is no org.
 * @param {Collection<Partner>} register
 */
function partnersOf(register) {
  const { items } = register.state;
  if (!items.has(DEFAULT_ENTRY)) return items;
  return new Map([...items].filter(([org]) => org !== DEFAULT_ENTRY));
}
