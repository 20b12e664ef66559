// The client's methods. Each turns its arguments into a request, a query or a stream.

import { itemPath, randomId, timeText } from "./arguments.js";
import { browserTransport } from "./browser.js";
import { InputError, RefusedError } from "./errors.js";
import { follow } from "./follow.js";
import { stringify } from "./json.js";
import { publish } from "./publishing.js";
import { Requests } from "./requests.js";
import { Results } from "./results.js";
import { Stream } from "./stream.js";

/** @import * as models from "./models.js" */
/** @import { CallOptions, Filter, JsonObject, Subscription } from "./models.js" */

const SUBSCRIPTIONS = "/v1/subscriptions";
const CONSUMERS = "/v1/consumers";
const WEBHOOKS = "/v1/webhooks";
const NAME = /^[\w.~-]{1,128}$/;

export class Client {
  #requests;
  #batchBytes;

  /**
   * @param {string} url `https://HOST:PORT`
   * @param {models.ClientOptions} [options]
   * @param {import("./transport.js").Transport} [transport] Not public: it is for node/index.js.
   */
  constructor(url, { batchBytes = 2 ** 20, ...options } = {}, transport = browserTransport) {
    this.#requests = new Requests(url, options, transport);
    this.#batchBytes = batchBytes;
  }

  /**
   * Calls any route, with the client's credential and retries. Throws unless it gets 2xx or 304.
   * @param {"GET" | "PUT" | "POST" | "DELETE"} method
   * @param {string} path
   * @param {models.RequestOptions} [options]
   * @returns {Promise<models.Answer>}
   */
  async request(method, path, options = {}) {
    const { query, body, ifMatch, ifNoneMatch, repeatable = method !== "POST", ...more } = options;
    const { headers: given, ...call } = more;
    const headers = { ...given };
    if (ifMatch !== undefined) headers["If-Match"] = ifMatch;
    if (ifNoneMatch !== undefined) headers["If-None-Match"] = ifNoneMatch;
    const text = body === undefined ? undefined : stringify(body);
    return this.#requests.exchange({ method, path, query, headers, text, repeatable }, call);
  }

  /**
   * The items of any of the API's lists, fetched a page at a time.
   * @template [Item=any]
   * @param {string} path
   * @param {Pick<models.RequestOptions, "query"> & CallOptions} [options]
   * @returns {AsyncGenerator<Item, void>}
   */
  async *list(path, { query, ...call } = {}) {
    for (let after = query?.after; after !== null;) {
      const { body } = await this.request("GET", path, { ...call, query: { ...query, after } });
      yield* body.items;
      after = body.next ?? null;
    }
  }

  /**
   * @param {CallOptions} [options]
   * @returns {Promise<models.Identity>}
   */
  async whoami(options) {
    return (await this.request("GET", "/v1/whoami", options)).body;
  }

  /**
   * Stores one event, or any number in order, and resolves once they are on disk. Many events go as
   * several requests, each all or nothing; an error says how many were `stored`.
   * @param {object | Iterable<object> | AsyncIterable<object>} events
   * @param {models.PublishOptions} [options]
   */
  publish(events, options = {}) {
    return publish(this.#requests, events, this.#batchBytes, options);
  }

  /**
   * Subscribes under a new id. With `ttlS`, it ends after so long without a stream.
   * @param {Filter} [filter]
   * @param {models.SubscriptionOptions} [options]
   * @returns {Promise<Subscription>}
   */
  async createSubscription(filter = [], options = {}) {
    try {
      // Under an id of our own, a retry cannot make a second one.
      return await this.putSubscription(randomId(), filter, options);
    } catch (error) {
      if (!(error instanceof RefusedError && error.code === "unauthenticated")) throw error;
    }
    // The broker chooses an anonymous caller's id. A page cannot tell beforehand that it is one,
    // since the browser may show a certificate.
    const { start, ttlS, ...call } = options;
    const body = { filter, start, ttl_s: ttlS };
    return (await this.request("POST", SUBSCRIPTIONS, { ...call, body })).body;
  }

  /**
   * Subscribes under this id, or gives that subscription a new filter and keeps its start.
   * @param {string} id
   * @param {Filter} [filter]
   * @param {models.SubscriptionOptions & {ifMatch?: string, ifNoneMatch?: "*"}} [options]
   * @returns {Promise<Subscription>}
   */
  async putSubscription(id, filter = [], { start, ttlS, ...call } = {}) {
    const body = { filter, start, ttl_s: ttlS };
    const query = etagQuery(call.ifMatch !== undefined);
    return (await this.request("PUT", itemPath(SUBSCRIPTIONS, id), { ...call, query, body })).body;
  }

  /**
   * @param {string} id
   * @param {{withEtag?: boolean} & CallOptions} [options]
   * @returns {Promise<Subscription>}
   */
  async getSubscription(id, { withEtag, ...call } = {}) {
    const query = etagQuery(withEtag);
    return (await this.request("GET", itemPath(SUBSCRIPTIONS, id), { ...call, query })).body;
  }

  /**
   * @param {{withEtag?: boolean} & CallOptions} [options]
   * @returns {AsyncGenerator<Subscription, void>}
   */
  listSubscriptions({ withEtag, ...call } = {}) {
    return this.list(SUBSCRIPTIONS, { ...call, query: etagQuery(withEtag) });
  }

  /**
   * @param {string} id
   * @param {{ifMatch?: string} & CallOptions} [options]
   */
  async deleteSubscription(id, options) {
    await this.request("DELETE", itemPath(SUBSCRIPTIONS, id), options);
  }

  /**
   * @param {CallOptions} [options]
   * @returns {AsyncGenerator<models.Consumer, void>}
   */
  listConsumers(options) {
    return this.list(CONSUMERS, options);
  }

  /**
   * @param {string} id
   * @param {CallOptions} [options]
   */
  async deleteConsumer(id, options) {
    await this.request("DELETE", itemPath(CONSUMERS, id), options);
  }

  /**
   * Has the broker POST events to `url`, for as long as this client's credential is valid.
   * @param {string} id
   * @param {string} url
   * @param {models.WebhookOptions & {ifMatch?: string, ifNoneMatch?: "*"}} [options]
   * @returns {Promise<models.Webhook & {secret: string}>}
   */
  async putWebhook(id, url, { subscription, after, ca, everyS, by, delayS, ...call } = {}) {
    const body = { url, subscription, after, ca, every_s: everyS, by, delay_s: delayS };
    const query = etagQuery(call.ifMatch !== undefined);
    return (await this.request("PUT", itemPath(WEBHOOKS, id), { ...call, query, body })).body;
  }

  /**
   * @param {string} id
   * @param {{withEtag?: boolean} & CallOptions} [options]
   * @returns {Promise<models.Webhook>}
   */
  async getWebhook(id, { withEtag, ...call } = {}) {
    const query = etagQuery(withEtag);
    return (await this.request("GET", itemPath(WEBHOOKS, id), { ...call, query })).body;
  }

  /**
   * @param {{withEtag?: boolean} & CallOptions} [options]
   * @returns {AsyncGenerator<models.Webhook, void>}
   */
  listWebhooks({ withEtag, ...call } = {}) {
    return this.list(WEBHOOKS, { ...call, query: etagQuery(withEtag) });
  }

  /**
   * @param {string} id
   * @param {{ifMatch?: string} & CallOptions} [options]
   */
  async deleteWebhook(id, options) {
    await this.request("DELETE", itemPath(WEBHOOKS, id), options);
  }

  /**
   * The retained events that match, and were published from `since` and before `until`.
   * @template [Data=JsonObject]
   * @param {Filter} [filter]
   * @param {{since?: string | Date, until?: string | Date, order?: "oldest" | "newest"}
   *   & models.QueryOptions} [options]
   * @returns {Results<Data>}
   */
  search(filter = [], { since, until, order, ...options } = {}) {
    const body = { filter, order, from: timeText(since), until: timeText(until) };
    return new Results(this.#requests, "/v1/events:search", body, options);
  }

  /**
   * Of the retained events that match, the last for each publisher and value at `by`. Those that
   * then fail `having` are left out.
   * @template [Data=JsonObject]
   * @param {string} by
   * @param {Filter} [filter]
   * @param {{having?: Filter} & models.QueryOptions} [options]
   * @returns {Results<Data>}
   */
  latest(by, filter = [], { having, ...options } = {}) {
    return new Results(this.#requests, "/v1/events:latest", { by, filter, having }, options);
  }

  /**
   * A stream of what `latest` gives, and then of every later event that matches. Nothing between
   * the two is missed or repeated. It resolves once the whole snapshot is fetched.
   * @template [Data=JsonObject]
   * @param {string} by
   * @param {Filter} [filter]
   * @param {models.ReadOptions} [options]
   * @returns {Promise<Stream<Data>>}
   */
  follow(by, filter = [], options = {}) {
    const { delayS, signal } = options;
    /** @returns {Results<Data>} */
    const latest = () => this.latest(by, filter, { delayS, signal });
    return follow(this.#requests, latest, filter, options);
  }

  /**
   * The events of one subscription, or of all the caller's.
   * @template [Data=JsonObject]
   * @param {string} [subscription]
   * @param {models.StreamOptions} [options]
   * @returns {Stream<Data>}
   */
  stream(subscription, { after, since, consumer, shard, by, everyS, delayS, ...options } = {}) {
    if (subscription !== undefined && typeof subscription !== "string") {
      throw new InputError("stream takes a subscription's id, or undefined for all of them");
    }
    // The broker checks this too, but a browser would not learn why it was refused.
    if (consumer !== undefined && !(typeof consumer === "string" && NAME.test(consumer))) {
      throw new InputError("a consumer's name is 1 to 128 letters, digits or ._~-");
    }
    const from = timeText(since);
    const query = { subscription, consumer, shard: shard?.join("/"), by };
    const pace = { every_s: everyS, delay_s: delayS };
    /** @type {import("./stream.js").Source<Data>} */
    const source = {
      after: after ?? undefined,
      isConsumer: consumer !== undefined,
      connect: (after, signal) =>
        this.#requests.connect(
          { ...query, ...pace, after, from: after ? undefined : from },
          signal,
        ),
    };
    return new Stream(this.#requests, source, options);
  }
}

/** @param {boolean} [isWanted] If it is not, the parameter is left out. */
function etagQuery(isWanted) {
  return { with_etag: isWanted || undefined };
}
