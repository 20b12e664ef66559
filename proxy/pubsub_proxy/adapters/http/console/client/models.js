// The shapes of what the client takes and gives. Documents keep the HTTP API's field names.

/** @typedef {null | boolean | number | bigint | string | JsonArray | JsonObject} Json */
/** @typedef {Json[]} JsonArray */
/** @typedef {{[key: string]: Json}} JsonObject */

/** @typedef {readonly object[]} Filter Constraints, all of which must hold. */

/**
 * @template [Data=JsonObject]
 * @typedef {object} Event
 * @property {Data} data
 * @property {string} cursor The same for every reader, so it can serve as the event's id.
 * @property {string[]} subscriptions Those of the stream that it matched. Empty from a query.
 * @property {string} publisher The publishing org.
 * @property {string} time
 * @property {string} [sender] Only inside the publishing org.
 * @property {string} [topic] Only if it has one, and that is in the reader's view.
 */

/** @typedef {{accepted: number, cursor: string | null, skipped: number}} Receipt */
/** @typedef {{code: string, field: string, detail: string}} Warning */
/** @typedef {{id: string, cursor: string}} Consumer */

/**
 * @typedef {object} Identity
 * @property {string} org
 * @property {string} name
 * @property {string[]} groups
 * @property {string[]} roles
 * @property {string} credential
 */

/**
 * @typedef {object} Subscription
 * @property {string} id
 * @property {JsonObject[]} filter
 * @property {number | null} ttl_s
 * @property {string} [etag]
 * @property {Warning[]} [warnings]
 */

/**
 * @typedef {object} Webhook
 * @property {string} id
 * @property {string} url
 * @property {"active" | "retrying" | "stopped"} state
 * @property {string | null} last_error
 * @property {string | null} cursor
 * @property {number | null} lag_s
 * @property {string | null} expires
 * @property {string | null} subscription
 * @property {string | null} ca
 * @property {number | null} every_s
 * @property {string | null} by
 * @property {number} delay_s
 * @property {string} [etag]
 * @property {Warning[]} [warnings]
 */

/**
 * @typedef {{subscription?: string, after?: string, ca?: string, everyS?: number, by?: string,
 *   delayS?: number} & CallOptions} WebhookOptions
 */

/**
 * @typedef {object} ClientOptions
 * @property {string | (() => string | Promise<string>)} [token] A function is called for the first
 *   request, and again whenever the broker answers 401.
 * @property {number} [timeoutS] How long one try may take. Default: 15.
 * @property {number} [retryForS] How long to go on trying after a first failure. Default: 30.
 * @property {number} [batchBytes] The size of a request of events. Default: 1 MiB.
 * @property {(error: import("./errors.js").RefusedError) => void} [onUnauthorized] Told of each
 *   401, before a new token is asked for.
 */

/**
 * @typedef {object} CallOptions
 * @property {AbortSignal} [signal] The call then rejects with the signal's reason.
 * @property {number} [retryForS] In place of the client's.
 * @property {boolean} [keepalive] In a browser, the request outlives the page.
 */

/** @typedef {string | number | boolean | readonly string[] | undefined} Parameter */

/**
 * @typedef {object} RequestFields
 * @property {Record<string, Parameter>} [query]
 * @property {unknown} [body] Sent as JSON.
 * @property {Record<string, string>} [headers]
 * @property {string} [ifMatch]
 * @property {string} [ifNoneMatch]
 * @property {boolean} [repeatable] Whether it may be sent again after it may have arrived. By
 *   default, all but a POST may.
 * @typedef {RequestFields & CallOptions} RequestOptions
 */

/**
 * @typedef {object} Answer
 * @property {number} status
 * @property {any} body Parsed if it is JSON, null if it is empty, and otherwise text.
 * @property {string | null} etag
 * @property {{get(name: string): string | null}} headers
 */

/**
 * @typedef {object} PublishFields
 * @property {string | readonly string[]} [to] These groups get the events whole, and no standing
 *   policy applies.
 * @property {string} [id] A path. An event is skipped if this identity has sent its value before.
 * @property {string} [topic]
 * @property {string} [idempotencyKey] Repeating the call with it stores only what is missing.
 * @typedef {PublishFields & CallOptions} PublishOptions
 */

/** @typedef {{start?: "now" | "earliest", ttlS?: number} & CallOptions} SubscriptionOptions */

/**
 * @typedef {object} QueryFields
 * @property {number} [limit] The most events to give in all.
 * @property {number} [delayS]
 * @property {GapHandler} [onGap]
 * @typedef {QueryFields & CallOptions} QueryOptions
 */

/** @typedef {(gap: import("./errors.js").GapError) => void} GapHandler In place of throwing it. */

/**
 * @typedef {"connecting" | "catching_up" | "live" | "retrying" | "standby" | "closed"} StreamState
 */

/**
 * @typedef {object} ReadOptions
 * @property {number} [delayS]
 * @property {number} [silenceS] A connection that is silent this long is dead. Default: 25.
 * @property {number} [reconnectForS] How long an outage may last. Default: for ever.
 * @property {AbortSignal} [signal] Closes the stream, which ends its loop without an error.
 * @property {(state: StreamState, error?: Error) => void} [onState] `error` is the reason for
 *   `retrying`, or what ended the stream.
 * @property {GapHandler} [onGap]
 */

/**
 * @typedef {object} StreamFields
 * @property {string | null} [after] A cursor, or "now".
 * @property {string | Date} [since]
 * @property {string} [consumer]
 * @property {readonly [index: number, count: number]} [shard]
 * @property {string} [by]
 * @property {number} [everyS]
 * @typedef {StreamFields & ReadOptions} StreamOptions
 */

export {};
