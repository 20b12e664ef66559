// The Policies page: the org's policies, a form to edit one, and a preview of their effect.

import { counted, fromTemplate, html, setText } from "./dom.js";
import { PolicyForm, describeGroup } from "./policy_form.js";
import { partnerPreview } from "./preview.js";

const PAGE_ITEMS = 200;

export function policiesPage(context) {
  const ui = fromTemplate("policies-page");
  const preview = partnerPreview(ui, context);
  const form = new PolicyForm(ui, context.api, () => {
    preview.refresh();
    load();
  });
  let policies = [];
  let next = null;

  async function load(after) {
    const query = new URLSearchParams({
      limit: PAGE_ITEMS,
      with_etag: true,
      ...(after && { after }),
    });
    try {
      const page = await context.api.json("GET", `/v1/policies?${query}`);
      policies = [...(after ? policies.filter(({ id }) => id <= after) : []), ...page.items];
      next = page.next;
      setText(ui.listError, "");
      showList();
    } catch (error) {
      setText(ui.listError, error.message);
    }
  }

  function open(policy) {
    form.open(policy);
    if (policy) preview.suggest(policy);
    showList();
  }

  function showList() {
    const items = policies.map((policy) => {
      const choice = html(
        "button",
        { "aria-current": policy.id === form.id, click: () => open(policy) },
        html("strong", {}, policy.id),
        html("span", {}, describeGroup(policy.group)),
        html("small", {}, summary(policy)),
      );
      return html("li", {}, choice);
    });
    ui.list.replaceChildren(...items);
    ui.none.hidden = policies.length > 0;
    ui.more.hidden = !next;
  }

  ui.create.addEventListener("click", () => open(null));
  ui.more.addEventListener("click", () => load(next));

  return {
    root: ui.root,
    onShow() {
      load();
      form.suggest(preview.takeSample());
    },
  };
}

function summary({ filter, fields, delay_s, expires }) {
  const parts = [
    filter?.length ? counted(filter.length, "constraint") : "all events",
    fields ? counted(fields.length, "field") : "all fields",
    delay_s && `delayed ${delay_s} s`,
    expires && `expires ${expires}`,
  ];
  return parts.filter(Boolean).join(" · ");
}
