// The form that creates, changes and deletes one policy.

import { html, setText } from "./dom.js";
import { formatLines, parseLines } from "./field_lines.js";
import { FilterEditor } from "./filter_editor.js";
import { showWarnings } from "./warnings.js";

const LISTED_PREFIX = "settings:";
const PRECONDITION_FAILED = 412;
const GROUP_FORMS = "partner:TAG, org:ORG, ORG/GROUP, */GROUP, GROUP, user:ORG/NAME or *";
// The members of a policy that are typed as text, each in the control of the same name.
const TYPED = ["group", "description", "until", "expires", "delay_s"];

export class PolicyForm {
  #ui;
  #api;
  #editor;
  #onStored;
  #policy = null;
  #openedTexts = new Map();

  constructor(ui, api, onStored) {
    this.#ui = ui;
    this.#api = api;
    this.#onStored = onStored;
    this.#editor = new FilterEditor(ui.filter, () => this.#edited(), { refs: true });
    ui.form.addEventListener("input", () => this.#edited());
    ui.form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#attempt(() => this.#save());
    });
    ui.remove.addEventListener("click", () => {
      if (confirm(`Delete policy ${this.id}? Open streams stop getting its events at once.`)) {
        this.#attempt(() => this.#remove());
      }
    });
    this.open(null);
  }

  get id() {
    return this.#policy?.id;
  }

  suggest(paths) {
    this.#editor.suggest(paths);
  }

  /** Shows a stored policy, or with null an empty form, which shares no field until told to. */
  open(policy) {
    const ui = this.#ui;
    this.#policy = policy;
    ui.id.value = policy?.id ?? "";
    ui.id.readOnly = Boolean(policy);
    ui.remove.hidden = !policy;
    for (const name of TYPED) {
      ui[name].value = policy?.[name] ?? "";
      this.#openedTexts.set(name, ui[name].value);
    }
    this.#editor.filter = policy?.filter ?? [];
    ui.showing.value = policy && !policy.fields ? "all" : "some";
    ui.fields.value = formatLines(policy?.fields ?? []);
    // As in the API, an edit applies from now unless history is asked for.
    const choices = [
      ["", "When this is saved"],
      ...(policy?.since ? [[policy.since, `As now: ${policy.since.replace(/\.\d+/, "")}`]] : []),
      ["history", policy?.since === null ? "As now: all history" : "All retained history"],
    ];
    ui.since.replaceChildren(...choices.map(([value, label]) => html("option", { value }, label)));
    ui.inputs.disabled = Boolean(policy?.id.startsWith(LISTED_PREFIX));
    setText(ui.title, policy ? `Policy ${policy.id}` : "New policy");
    setText(ui.error, "");
    showWarnings(ui.warnings, policy);
    this.#edited();
    setText(ui.saved, ui.inputs.disabled ? "From the broker's settings" : "");
  }

  #edited() {
    const ui = this.#ui;
    ui.fields.hidden = ui.showing.value === "all";
    const group = this.#typed("group");
    setText(ui.audience, group ? describeGroup(group) : `Write ${GROUP_FORMS}`);
    setText(ui.saved, "Not saved", "wait");
  }

  async #save() {
    const ui = this.#ui;
    const path = pathOf(ui.id.value.trim());
    // A PUT replaces the whole policy, and one that lost a member could share more. So the body
    // starts from what is stored. Members that are set to undefined are left out of the JSON.
    const policy = {
      ...this.#policy,
      ...Object.fromEntries(TYPED.map((name) => [name, this.#typed(name)])),
      filter: this.#editor.finish(),
      fields: ui.showing.value === "some" ? this.#fields() : undefined,
      since: ui.since.value === "history" ? null : ui.since.value || undefined,
    };
    const stored = await this.#write("PUT", `${path}?with_etag=true`, policy);
    this.open(stored);
    if (stored.warnings) setText(ui.saved, "Saved, with warnings", "wait");
    else setText(ui.saved, "Saved", "good");
  }

  /**
   * The value of a member in TYPED. Unless it was edited it is the stored one, since controls
   * change line breaks, and a group that ends in a space is another group once it is trimmed.
   */
  #typed(name) {
    const { value } = this.#ui[name];
    if (value === this.#openedTexts.get(name)) return this.#policy?.[name];
    const text = value.trim();
    if (!text) return undefined;
    return name === "delay_s" ? parseDelay(text) : text;
  }

  #fields() {
    const entries = parseLines(this.#ui.fields.value);
    if (!entries.length && this.#policy?.fields?.length !== 0)
      throw new Error("list the paths to show, or choose all fields");
    return entries;
  }

  /** A conditional write, so that a stale form cannot restore what a colleague has revoked. */
  async #write(method, path, body) {
    const opened = this.#policy;
    const condition = opened ? { "If-Match": opened.etag } : { "If-None-Match": "*" };
    try {
      return await this.#api.json(method, path, body, condition);
    } catch (error) {
      if (error.status !== PRECONDITION_FAILED) throw error;
      throw new Error(
        opened
          ? "this policy has been changed or deleted elsewhere; open it again from the list"
          : "a policy has this id already; choose another, or open that one",
      );
    }
  }

  async #remove() {
    await this.#write("DELETE", pathOf(this.id));
    this.open(null);
    setText(this.#ui.saved, "Deleted", "good");
  }

  async #attempt(action) {
    try {
      await action();
    } catch (error) {
      setText(this.#ui.error, error.message);
    }
    this.#onStored();
  }
}

export function parseDelay(text) {
  if (!/^\d+(?:\.\d+)?$/.test(text)) throw new Error("give the delay in seconds, such as 3600");
  return Number(text);
}

/** Whom a policy's `group` names, as {org, name, group, tag}. A missing org is the policy's own. */
export function parseGroup(text) {
  if (text === "*") return { org: "*" };
  if (text.startsWith("partner:")) return { org: "*", tag: text.slice("partner:".length) };
  if (text.startsWith("org:")) return { org: text.slice("org:".length) };
  const [first, second] = text.replace(/^user:/, "").split("/");
  if (text.startsWith("user:")) return { org: first, name: second };
  return second === undefined ? { group: first } : { org: first, group: second };
}

export function describeGroup(text) {
  const { org, name, group, tag } = parseGroup(text);
  if (tag !== undefined) return tag === "*" ? "All your partners" : `Your partners tagged ${tag}`;
  if (name) return `Only ${name} of ${org}`;
  if (group === undefined) return org === "*" ? "Everyone, in every org" : `Everyone in ${org}`;
  return `Group ${group} of ${org === "*" ? "any org" : (org ?? "your org")}`;
}

function pathOf(id) {
  // A browser would resolve these against the path, and call another route.
  if (id === "" || id === "." || id === "..")
    throw new Error("give an id with a letter or digit in it");
  return `/v1/policies/${encodeURIComponent(id)}`;
}
