// Outcomes that a real broker gives only rarely or slowly, from a scripted transport.

import assert from "node:assert/strict";
import { test } from "node:test";

import {
  Client,
  InputError,
} from "../../../proxy/pubsub_proxy/adapters/http/console/client/index.js";
import { Client as NodeClient } from "../../../proxy/pubsub_proxy/adapters/http/console/client/node/index.js";
import {
  Backoff,
  Failure,
  errorOf,
} from "../../../proxy/pubsub_proxy/adapters/http/console/client/retry.js";
import { Inbox } from "../../../proxy/pubsub_proxy/adapters/http/console/client/transport.js";

const URL_OF_BROKER = "https://localhost:1";
const LOST = new Failure("lost");
const READY = { type: "ready", cursor: "r" };
const events = (cursor) => ({ type: "events", cursor, events: [{ cursor }] });
const position = (cursor) => ({ type: "position", cursor });
const close = (code) => ({ code, reason: "" });

function reply(status, body = {}, headers = {}) {
  const all = new Headers({ "Content-Type": "application/json", ...headers });
  return { status, headers: all, text: JSON.stringify(body) };
}

const problem = (status, code, headers) => reply(status, { code, detail: code }, headers);

/** Each try gets the next outcome: an error, a reply, or a list of a connection's frames. */
function scripted(outcomes, options) {
  const [requests, acks] = [[], []];
  const next = async (request) => {
    requests.push(request);
    const outcome = outcomes.shift() ?? assert.fail("the script has ended");
    if (outcome instanceof Error) throw outcome;
    if (!Array.isArray(outcome)) return outcome;
    const inbox = new Inbox(Infinity);
    for (const each of outcome) each.type ? inbox.add(JSON.stringify(each)) : inbox.end(each);
    const send = (text) => acks.push(JSON.parse(text).cursor);
    return { inbox, send, drop() {}, hangUp: async () => close(outcome.at(-1).code ?? 1000) };
  };
  const client = new Client(URL_OF_BROKER, options, { send: next, connect: next });
  const afters = () => requests.map(({ url }) => url.searchParams.get("after"));
  return { client, requests, acks, afters };
}

async function readUntil(stream, last, handle = () => {}) {
  const cursors = [];
  for await (const { cursor } of stream) {
    cursors.push(cursor);
    handle(cursor);
    if (cursor === last) break;
  }
  return cursors;
}

test("a close code either ends the stream for good, or has it resume", async () => {
  const finals = {
    4400: "bad_frame",
    4401: "credential_ended",
    4404: "subscription_gone",
    4500: "log_damaged",
  };
  for (const [status, code] of Object.entries(finals)) {
    const stream = scripted([[READY, close(Number(status))]]).client.stream();
    await assert.rejects(readUntil(stream), { status: Number(status), code });
    await assert.rejects(readUntil(stream), { code });
  }
  for (const code of [1006, 1012, 4429]) {
    const first = [READY, events("a"), { type: "new" }, position("p"), close(code)];
    const { client, afters } = scripted([first, [READY, events("b")]]);
    assert.deepEqual(await readUntil(client.stream("s", { after: "now" }), "b"), ["a", "b"]);
    assert.deepEqual(afters(), ["now", "p"]);
  }
});

test("a stream does not retry a damaged log, an unreadable frame or a long outage", async () => {
  const read = (outcomes, options) => readUntil(scripted(outcomes).client.stream("s", options));
  await assert.rejects(read([problem(503, "log_damaged")]), { name: "RefusedError" });
  await assert.rejects(read([[READY, { type: "events", cursor: "c" }]]), /cannot read/);
  const full = read([[READY, close(4429)]], { reconnectForS: 0 });
  await assert.rejects(full, { name: "UnavailableError", code: "over_matching_budget" });
});

test("a consumer that finds another active gives up its own cursor", async () => {
  const standby = { type: "standby" };
  const outcomes = [[READY, events("a"), close(4401)], [standby], [standby, READY, events("z")]];
  const { client, afters } = scripted(outcomes, { token: () => "t" });
  const states = [];
  await readUntil(client.stream("s", { consumer: "c", onState: (each) => states.push(each) }), "z");
  assert.deepEqual(afters(), [null, "a", null]);
  assert.deepEqual(states.slice(2), ["connecting", "standby", "catching_up", "closed"]);
});

test("a heartbeat is acknowledged only if all before it is", async () => {
  const gap = { type: "gap", cursor: "a" };
  for (const [first, isAcked, expected] of [
    [events("a"), true, ["p"]],
    [events("a"), false, []],
    [gap, false, []],
  ]) {
    const { client, acks } = scripted([[READY, first, position("p"), events("b")]]);
    const stream = client.stream("s", { consumer: "c", onGap() {} });
    await readUntil(stream, "b", (cursor) => cursor === "a" && isAcked && stream.ack());
    assert.deepEqual(acks, expected);
  }
});

test("an ack that a dead connection lost is sent on a new one", async () => {
  const { client, acks } = scripted([[READY, events("a"), close(1006)], [READY]]);
  const stream = client.stream("s", { consumer: "c" });
  await readUntil(stream, "a", () => stream.ack());
  assert.deepEqual(acks, ["a", "a"]);
});

test("what a lost answer leaves in doubt is said", async () => {
  const unknown = { name: "UnavailableError", code: "outcome_unknown" };
  const call = (outcomes, ...request) => scripted(outcomes).client.request(...request);
  await assert.rejects(call([LOST], "POST", "/v1/erasures"), unknown);
  await assert.rejects(call([LOST, problem(412, "precondition_failed")], "PUT", "/x"), unknown);
  assert.equal((await call([LOST, problem(404, "not_found")], "DELETE", "/x")).status, 204);
  assert.equal((await call([problem(429, "over_rate"), reply(201)], "POST", "/x")).status, 201);
  await assert.rejects(call([problem(429, "over_quota")], "PUT", "/x"), { name: "RefusedError" });

  const outcomes = [reply(200, { accepted: 1 }), LOST, problem(403, "missing_role")];
  const { client, requests } = scripted(outcomes, { batchBytes: 1 });
  await assert.rejects(client.publish([{}, {}, {}]), {
    stored: 1,
    inDoubt: 1,
    code: "missing_role",
  });
  const [first, second, third] = requests.map(({ headers }) => headers["Idempotency-Key"]);
  assert.ok(first !== second && second === third);
  await assert.rejects(scripted([reply(200)]).client.publish({}), { inDoubt: 1 });
});

test("a query reports an event that was skipped and goes on, but `follow` does not begin", async () => {
  const body = { items: [{ cursor: "a" }], next: null, cursor: "z", unmatchable: true };
  const page = reply(200, body);
  const gap = { name: "GapError", reason: "unmatchable" };
  for (const order of ["oldest", "newest"]) {
    const results = scripted([page]).client.search([], { order });
    await assert.rejects(readUntil(results), gap);
    assert.deepEqual(await readUntil(results), ["a"]);
  }
  await assert.rejects(scripted([page, page, page]).client.follow("k"), gap);
});

test("a retry comes no sooner than Retry-After, or not at all", () => {
  const failure = errorOf(problem(429, "over_rate", { "Retry-After": "7" }));
  const backoff = new Backoff(10);
  assert.ok(backoff.pauseS(failure, 100) >= 7);
  assert.throws(() => backoff.pauseS(failure, 107), {
    name: "UnavailableError",
    code: "over_rate",
  });
});

test("requests that meet an expiry together share one new token", async () => {
  const expired = problem(401, "credential_expired");
  let calls = 0;
  const { client } = scripted([reply(200), expired, expired, reply(200), reply(200)], {
    token: () => `t${++calls}`,
  });
  await client.whoami();
  await Promise.all([client.whoami(), client.whoami()]);
  assert.equal(calls, 2);
  const stale = scripted([expired], { token: () => "t", retryForS: 0 }).client;
  await assert.rejects(stale.whoami(), { name: "RefusedError", code: "credential_expired" });
});

test("a mistake that would change who gets what is refused before anything is sent", async () => {
  const { client } = scripted([]);
  for (const mistake of [
    () => client.publish({}, { to: [] }),
    () => client.publish({}, { to: null }),
    () => client.publish({}, { To: "org:port" }),
    () => client.publish([[{}]]),
    () => client.stream({ after: "now" }),
    () => client.stream("s", { delay_s: 5 }),
    () => client.stream("s", { consumer: "a b" }),
    () => client.stream("s").ack(),
    () => client.deleteSubscription(".."),
    () => client.request("GET", "0/"),
    () => new Client("http://localhost:1"),
    () => new Client(URL_OF_BROKER, { token: "" }),
    () => new NodeClient(URL_OF_BROKER, { ca: "ca.pem" }),
  ]) {
    await assert.rejects(async () => mistake(), InputError, String(mistake));
  }
});
