// Shows what a given partner would get of an event, under the policies that are saved.

import { debounced } from "./api.js";
import { html, setText } from "./dom.js";
import { valueCell } from "./event_table.js";
import { isNumber, isObject, leaves, parseTyped } from "./json.js";
import { parseDelay, parseGroup } from "./policy_form.js";
import { showWarnings } from "./warnings.js";

export function partnerPreview(ui, context) {
  const refresh = debounced(ask, show);

  async function ask() {
    const [org, name] = [ui.org.value.trim(), ui.name.value.trim()];
    if (!org || !context.sample.trim()) return null;
    const event = parseTyped(context.sample, "event");
    const groups = ui.groups.value
      .split(",")
      .map((group) => group.trim())
      .filter(Boolean);
    const subscriber = { org, groups, ...(name && { name }) };
    const delay_s = parseDelay(ui.askedDelay.value.trim() || "0");
    const question = { filter: [], event, subscriber, delay_s };
    return { event, ...(await context.api.json("POST", "/v1/explain", question)) };
  }

  function show(answer, error) {
    setText(ui.previewError, error?.message ?? "");
    showWarnings(ui.previewWarnings, answer);
    ui.view.replaceChildren(...(answer ? [html("tbody", {}, ...rows(answer))] : []));
    if (!answer) {
      setText(ui.outcome, "");
      setText(ui.reason, error ? "" : "Name an org and give an event. Nothing is published.");
    } else if (answer.delivered) {
      setText(ui.outcome, "Gets it", "good");
      const { policies } = answer;
      setText(
        ui.reason,
        policies.length ? `Granted by: ${policies.join(", ")}` : "It is their own event.",
      );
    } else {
      setText(ui.outcome, "Gets nothing", "bad");
      setText(ui.reason, `Because ${answer.reason}.`);
    }
  }

  ui.preview.addEventListener("input", () => {
    context.sample = ui.event.value;
    refresh();
  });

  return {
    refresh,

    /** Fills the form with a subscriber whom a policy covers, as far as the policy says who. */
    suggest(policy) {
      const { org = context.org, name = "", group = "" } = parseGroup(policy.group);
      if (org !== "*") ui.org.value = org;
      ui.name.value = name;
      ui.groups.value = group;
      ui.askedDelay.value = policy.delay_s ?? "";
      refresh();
    },

    /** Shows the sample event that the pages share, and returns its paths. */
    takeSample() {
      ui.event.value = context.sample;
      refresh();
      try {
        const event = parseTyped(context.sample, "event");
        return isObject(event) ? [...leaves(event).keys()] : [];
      } catch {
        return []; // `refresh` shows the error.
      }
    },
  };
}

function rows({ event, view }) {
  const shown = leaves(view ?? {});
  return [...leaves(event)].map(([path, value]) => {
    const visibility = shown.has(path) ? describeChange(value, shown.get(path)) : "hidden";
    return html(
      "tr",
      { class: shown.has(path) ? "" : "withheld" },
      html("th", { class: "path", scope: "row" }, path),
      valueCell(shown.has(path) ? shown.get(path) : value),
      html(
        "td",
        {},
        html("span", { class: "badge", "data-tone": shown.has(path) ? "good" : "" }, visibility),
      ),
    );
  });
}

function describeChange(original, shown) {
  if (JSON.stringify(shown) === JSON.stringify(original)) return "shown";
  if (isNumber(shown)) return "rounded";
  return typeof shown === "string" ? "pseudonym" : "in part";
}
