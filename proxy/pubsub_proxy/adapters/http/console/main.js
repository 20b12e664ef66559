// Signs in, and shows the pages that the identity's roles allow.

import { Accounts, takeLinkedTokens } from "./accounts.js";
import { Api } from "./api.js";
import { html, refsOf, say } from "./dom.js";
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
let ending = new AbortController();
let pages = [];

/** Starts afresh, so that nothing that one identity saw is left for the next. */
function enter(problem = "") {
  ending.abort();
  const { signal } = (ending = new AbortController());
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
    enter(refusal.message);
  });
  // `sample` is the text of the event that the pages reason about.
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
  say(ui.signInError, problem);
  if (shown) ui.token.focus();
}

async function signIn(tokens) {
  try {
    for (const token of tokens.toReversed()) await accounts.add(token);
    enter();
  } catch (error) {
    enter(error.message);
  }
}

async function showRuntime() {
  const { enclave } = await new Api().json("GET", "/v1/attestation");
  // A page cannot vouch for the server that sent it.
  say(ui.runtime, enclave ? "Claims an enclave; not verified here" : "Native, not in an enclave");
  ui.runtime.hidden = false;
}

ui.signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  signIn([ui.token.value]);
});
ui.add.addEventListener("click", () => showSignIn(true));
ui.cancel.addEventListener("click", () => (pages.length ? showSignIn(false) : enter()));
ui.signOut.addEventListener("click", () => {
  accounts.clear();
  enter();
});
ui.who.addEventListener("change", () => {
  accounts.use(accounts.all.find(({ id }) => id === ui.who.value));
  enter();
});
addEventListener("hashchange", () => {
  const tokens = takeLinkedTokens();
  if (tokens.length) signIn(tokens);
  else showPage();
});
addEventListener("pagehide", () => ending.abort());
addEventListener("pageshow", (event) => event.persisted && enter());

signIn(takeLinkedTokens());
showRuntime().catch(() => {}); // The pages report a broker that is away.
