// The console's entry point: signs in, and shows the pages that the identity's roles allow.

import { Accounts, takeLinkedTokens } from "./accounts.js";
import { Api } from "./api.js";
import { html, refsOf, setText } from "./dom.js";
import { eventsPage } from "./events_page.js";
import { operationsPage } from "./operations_page.js";
import { policiesPage } from "./policies_page.js";

const PAGES = [
  { id: "events", title: "Events", roles: ["subscribe", "publish", "grant"], make: eventsPage },
  { id: "policies", title: "Policies", roles: ["grant"], make: policiesPage },
  { id: "operations", title: "Operations", roles: ["operator"], make: operationsPage },
];

const ui = refsOf(document.body);
const accounts = new Accounts();
let session = new AbortController();
let pages = [];

/** Rebuilds all pages, so that nothing that one identity saw is left for the next. */
function startSession(problem = "") {
  session.abort();
  const { signal } = (session = new AbortController());
  const account = problem ? undefined : accounts.all[0];
  pages = account ? makePages(account, signal) : [];
  ui.pages.replaceChildren(...pages.map((page) => page.root));
  ui.tabs.replaceChildren(...pages.map((page) => page.tab));
  if (account && !pages.length) {
    const needed = "The console needs one of the roles subscribe, publish, grant and operator.";
    ui.pages.append(html("p", { class: "empty" }, needed));
  }
  const ids = accounts.all.map(({ id }) => id).sort();
  ui.who.replaceChildren(...ids.map((id) => html("option", { value: id }, id)));
  ui.who.value = account?.id;
  showSignIn(!account, problem);
  showPage();
}

function makePages(account, signal) {
  const api = new Api(account.token, (refusal) => {
    if (signal.aborted) return;
    accounts.remove(account);
    startSession(refusal.message);
  });
  // `sample` is the JSON text of the example event, which the Events and Policies pages share.
  const context = { api, org: account.org, roles: account.roles, signal, sample: "" };
  return PAGES.filter(({ roles }) => roles.some((role) => account.roles.includes(role))).map(
    ({ id, title, make }) => ({ id, tab: html("a", { href: `#${id}` }, title), ...make(context) }),
  );
}

function showPage() {
  const wanted = pages.find(({ id }) => location.hash === `#${id}`) ?? pages[0];
  for (const page of pages) {
    page.root.hidden = page !== wanted;
    page.tab.ariaCurrent = page === wanted ? "page" : null;
  }
  wanted?.onShow?.();
}

function showSignIn(shown, problem = "") {
  ui.signIn.hidden = !shown;
  ui.pages.hidden = ui.tabs.hidden = ui.account.hidden = shown;
  ui.cancel.hidden = !accounts.all.length;
  ui.token.value = "";
  setText(ui.signInError, problem);
  if (shown) ui.token.focus();
}

async function signIn(tokens) {
  try {
    for (const token of tokens.toReversed()) await accounts.add(token);
    startSession();
  } catch (error) {
    startSession(error.message);
  }
}

async function showRuntime() {
  const { enclave } = await new Api().json("GET", "/v1/attestation");
  // This script came from the same server, so it cannot verify the claim.
  setText(
    ui.runtime,
    enclave ? "Claims an enclave; not verified here" : "Native, not in an enclave",
  );
  ui.runtime.hidden = false;
}

ui.signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  signIn([ui.token.value]);
});
ui.add.addEventListener("click", () => showSignIn(true));
ui.cancel.addEventListener("click", () => (pages.length ? showSignIn(false) : startSession()));
ui.signOut.addEventListener("click", () => {
  accounts.clear();
  startSession();
});
ui.who.addEventListener("change", () => {
  accounts.use(accounts.all.find(({ id }) => id === ui.who.value));
  startSession();
});
addEventListener("hashchange", () => {
  const tokens = takeLinkedTokens();
  if (tokens.length) signIn(tokens);
  else showPage();
});
addEventListener("pagehide", () => session.abort());
addEventListener("pageshow", (event) => event.persisted && startSession());

signIn(takeLinkedTokens());
showRuntime().catch(() => {}); // The pages themselves report an unreachable broker.
