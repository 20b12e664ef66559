// The tokens with which this tab is signed in. They last until the tab is closed.

import { Api } from "./api.js";

const STORAGE_KEY = "pubsub-sgx.accounts.1";
const TOKEN = /^[\w.~+/=-]+$/;

export class Accounts {
  /** Each is {token, id, org, roles}, and the first is in use. */
  all = JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "[]");

  async add(pasted) {
    const token = pasted.replace(/^\s*Bearer\s/i, "").replace(/\s/g, "");
    if (!TOKEN.test(token)) throw new Error("this is not a token; paste it whole, with no quotes");
    const { org, name, roles } = await new Api(token).json("GET", "/v1/whoami");
    this.use({ token, id: `${org}/${name}`, org, roles });
  }

  use(account) {
    this.#store([account, ...this.all.filter(({ id }) => id !== account.id)]);
  }

  remove(account) {
    this.#store(this.all.filter((each) => each !== account));
  }

  clear() {
    this.#store([]);
  }

  #store(accounts) {
    this.all = accounts;
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(accounts));
  }
}

/** Removes and returns the tokens in the URL's `#token=…`, which no browser sends to a server. */
export function takeLinkedTokens() {
  const tokens = new URLSearchParams(location.hash.slice(1)).getAll("token");
  if (tokens.length) history.replaceState(null, "", location.pathname);
  return tokens;
}
