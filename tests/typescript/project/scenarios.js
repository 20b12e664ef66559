// What the client does against a real broker. test_client.py runs each export in Node and in
// Chromium, and `host` calls the methods of its `Host`.

import {
  Client,
  GapError,
  InputError,
  RefusedError,
  UnavailableError,
  parse,
  stringify,
} from "pubsub-sgx-client";

const IN_BROWSER = typeof document !== "undefined";
const NUMBERED = [{ key: "n", op: "exists", val: true }];

const range = (count) => Array.from({ length: count }, (_, n) => n);
const numbered = (numbers) => numbers.map((n) => ({ n }));
const numbersOf = (events) => events.map((event) => event.data.n);

/** Does not use the client's `stringify`, so that the two cannot share a mistake. */
function same(actual, expected) {
  const show = (value) =>
    JSON.stringify(value, (_, each) => (typeof each === "bigint" ? { bigint: `${each}` } : each));
  if (show(actual) !== show(expected)) throw new Error(`${show(actual)} is not ${show(expected)}`);
}

async function thrown(Kind, promise) {
  const outcome = await promise.catch((error) => error);
  if (outcome instanceof Kind) return outcome;
  throw new Error(`expected ${Kind.name}, not ${outcome}`);
}

/** Unlike a loop that is left, it keeps a stream open. */
async function take(iterable, count = Infinity) {
  const iterator = iterable[Symbol.asyncIterator]();
  const items = [];
  while (items.length < count) {
    const { done, value } = await iterator.next();
    if (done) break;
    items.push(value);
  }
  return items;
}

async function connect(host, options) {
  return new Client(await host("url"), { token: await host("token"), ...options });
}

export async function exactValues(host) {
  const client = await connect(host);
  const big = 2n ** 53n + 1n;
  await client.putSubscription("s", [{ key: "id", op: "eq", val: big }]);
  const hostile = JSON.parse('{"__proto__": {"polluted": true}, "constructor": 1}');
  const event = { id: big, low: -(2n ** 70n), float: 1e20, text: `${big} é😀\n`, ...hostile };
  await client.publish([{ id: big - 1n }, event]);
  same(await host("stored_as_text", "id", "low", "float", "__proto__"), [
    "9007199254740993",
    "-1180591620717411303424",
    "1e+20",
    "{'polluted': True}",
  ]);
  const [streamed] = await take(client.stream("s"), 1);
  const [found] = await take(client.search([], { order: "newest", limit: 1 }));
  for (const { data } of [streamed, found]) {
    same(data, event);
    same([data.polluted, {}.polluted], [undefined, undefined]);
    same(parse(stringify(data)), event);
  }
}

export async function publishing(host) {
  const client = await connect(host, { batchBytes: 20 });
  const events = numbered(range(5));
  const idempotencyKey = `a key with ü, that is longer than a header's: ${"x".repeat(300)}`;
  await client.publish(events, { idempotencyKey, id: "n" });
  await client.publish(events, { idempotencyKey, id: "n" });
  const clash = client.publish({ n: 9 }, { idempotencyKey, id: "n" });
  same((await thrown(RefusedError, clash)).code, "idempotency_key_reused");
  same(await client.publish(numbered([4]), { id: "n" }), { accepted: 0, cursor: null, skipped: 1 });
  await client.publish({ n: 5 }, { topic: "a/b c" });
  const failed = await thrown(InputError, client.publish(numbered([6, 7, 8, NaN])));
  same(
    [failed.stored, failed.inDoubt, failed.message],
    [2, 0, "event 4: JSON has no NaN or Infinity"],
  );
  const found = await take(client.search());
  same([numbersOf(found), found[4].topic, found[5].topic], [range(8), undefined, "a/b c"]);

  const other = await connect(host, { token: await host("token", 3600, "-other") });
  await client.publish({ n: 10 }, { to: ["org:nobody", `org:${(await other.whoami()).org}`] });
  same(numbersOf(await take(other.search())), [10]);
}

export async function lostAnswer(host) {
  const client = new Client(await host("tapped_url"), { token: await host("token") });
  await client.publish({ n: 0 }); // So that the handshake and the preflight are over.
  await host("lose_next_answer");
  same((await client.publish({ n: 1 })).accepted, 1);
  same([await host("cuts"), numbersOf(await take(client.search()))], [1, [0, 1]]);
}

export async function restart(host) {
  const client = await connect(host);
  await client.publish([
    { truck: "a", n: 0 },
    { truck: "b", n: 1 },
    { truck: "a", n: 2 },
  ]);
  const states = [];
  const stream = await client.follow("truck", NUMBERED, { onState: (state) => states.push(state) });
  await client.publish({ n: 3 });
  same([stream.inSnapshot, stream.cursor, numbersOf(stream.snapshot())], [true, null, [1, 2]]);
  same(numbersOf(await take(stream, 1)), [3]);

  await host("kill");
  const [reading, sending] = [take(stream, 2), client.publish(numbered([4, 5]))];
  await host("start");
  await sending;
  same(numbersOf(await reading), [4, 5]);
  await stream.close();
  same([states[0], states.includes("retrying"), states.at(-1)], ["connecting", true, "closed"]);
  same(await take(client.listSubscriptions()), []);
}

export async function expiringToken(host) {
  const steady = await connect(host);
  await steady.putSubscription("s");
  await steady.publish({ n: 0 });
  const lives = [-1, 2, 600];
  const token = async () => {
    const life = lives.shift() ?? 3600;
    if (life === 600) await steady.publish({ n: 1 });
    return host("token", life);
  };
  const refusals = new Set();
  const client = await connect(host, { token, onUnauthorized: ({ code }) => refusals.add(code) });
  // Nothing is acknowledged, so a start from the broker's position would repeat the first event.
  const stream = client.stream("s", { consumer: "c" });
  same(numbersOf(await take(stream, 2)), [0, 1]);
  same([...refusals], ["credential_expired"]);
  await host("block");
  same((await thrown(RefusedError, take(stream))).code, "blocked");
}

export async function gap(host) {
  const { url, token } = await host("forgetful");
  const client = new Client(url, { token });
  const stream = client.stream("s");
  const error = await thrown(GapError, take(stream, 1));
  same([error.reason, error.cursor], ["retention", stream.cursor]);
  same(numbersOf(await take(stream, 1)), [1]);

  const seen = [];
  const onGap = ({ reason }) => seen.push(reason);
  seen.push(numbersOf(await take(client.stream("s", { onGap }), 1)));
  seen.push(numbersOf(await take(client.search(NUMBERED, { since: new Date(1e12), onGap }))));
  same(seen, ["retention", [1], "retention", [1]]);
}

export async function slowReader(host) {
  const count = 120; // Of 100 kB each, which is more than either inbox holds.
  let sockets = 0;
  let received = 0;
  const overflowed = new Promise((resolve) => {
    if (!IN_BROWSER) return resolve();
    globalThis.WebSocket = class extends WebSocket {
      constructor(url) {
        super(url);
        sockets += 1;
        this.addEventListener(
          "message",
          ({ data }) => (received += data.length) > 11e6 && resolve(),
        );
      }
    };
  });
  const client = await connect(host);
  await client.putSubscription("s");
  const slow = await client.stream("s", { consumer: "c" }).open();
  await host("publish_bulk", count);
  await overflowed;
  const numbers = [];
  for await (const event of slow) {
    numbers.push(event.data.n);
    slow.ack();
    if (event.data.n === count - 1) break;
  }
  same([numbers, sockets > 1], [range(count), IN_BROWSER]);
}

export async function deadConnectionOfAnAnonymousReader(host) {
  const [client, stranger] = [await connect(host), new Client(await host("url"))];
  const { id } = await stranger.createSubscription(NUMBERED);
  await client.request("PUT", "/v1/policies/public", { body: { group: "*" } });
  await client.publish({ n: 0 });
  const reasons = [];
  const onState = (_, error) => reasons.push(error?.message);
  const stream = new Client(await host("tapped_url")).stream(id, { silenceS: 1, onState });
  try {
    same(numbersOf(await take(stream, 1)), [0]);
    await host("freeze");
    await client.publish({ n: 1 });
    same(numbersOf(await take(stream, 1)), [1]);
    same(reasons.includes("the broker was silent for 1 s"), true);
  } finally {
    await client.request("DELETE", "/v1/policies/public"); // Other scenarios would see the events.
  }
}

export async function consumers(host) {
  const client = await connect(host);
  await client.putSubscription("s");
  await client.publish(numbered(range(4)));
  const first = client.stream("s", { consumer: "c" });
  await take(first, 2);
  first.ack();
  await take(first, 1);
  const second = take(client.stream("s", { consumer: "c" }), 2);
  await first.close();
  same(numbersOf(await second), [2, 3]);
  same((await take(client.listConsumers()))[0].id, "c");
  await client.deleteConsumer("c");

  // A shutdown that comes while an event is being handled still takes that event's ack.
  const stop = new AbortController();
  const stopped = client.stream("s", { consumer: "d", signal: stop.signal });
  for await (const event of stopped) {
    stop.abort();
    await client.whoami();
    stopped.ack(event.cursor);
  }
  same(numbersOf(await take(client.stream("s", { consumer: "d" }), 1)), [1]);

  const shards = range(2).map((part) => client.stream("s", { shard: [part, 2], by: "n" }));
  same((await Promise.all(shards.map(backlogOf))).flat().sort(), range(4));
}

/** Reads until the stream says that it is live. */
async function backlogOf(stream) {
  const timer = setInterval(() => stream.state === "live" && stream.close(), 5);
  const batches = await take(stream.batches());
  clearInterval(timer);
  return numbersOf(batches.flat());
}

export async function aborting(host) {
  const client = await connect(host);
  await client.putSubscription("s");
  const stop = new AbortController();
  const states = [];
  const onState = (state) => states.push(state) && state === "live" && stop.abort();
  same(await take(client.stream("s", { signal: stop.signal, onState })), []);
  same(states, ["connecting", "catching_up", "live", "closed"]);
  same((await thrown(DOMException, client.whoami({ signal: stop.signal }))).name, "AbortError");
}

export async function refusals(host) {
  const client = await connect(host);
  const facts = async (promise) => {
    const { status, code, field } = await thrown(RefusedError, promise);
    return [status, code, field];
  };
  const invalid = client.createSubscription([{ key: "n", op: "prefix", val: 1 }]);
  same(await facts(invalid), [400, "invalid_filter", "filter[0].val"]);
  same(await facts(client.stream("none", { consumer: "c" }).open()), [404, "not_found", null]);
  same(await facts(client.stream(undefined, { after: "x" }).open()), [
    400,
    "invalid_cursor",
    "after",
  ]);

  const { id } = await client.createSubscription();
  const stream = await client.stream(id).open();
  await client.deleteSubscription(id);
  same(await facts(take(stream)), [4404, "subscription_gone", null]);
  const nowhere = new Client(await host("closed_url"), { retryForS: 0 });
  await thrown(UnavailableError, nowhere.whoami());
}

export async function documents(host) {
  const client = await connect(host);
  const path = "/v1/partners/haulco";
  const { status, etag } = await client.request("PUT", path, { body: {}, ifNoneMatch: "*" });
  same([status, (await client.request("GET", path, { ifNoneMatch: etag })).status], [201, 304]);
  const edit = () => client.request("PUT", path, { body: { tags: ["t"] }, ifMatch: etag });
  same((await edit()).body.tags, ["t"]);
  same((await thrown(RefusedError, edit())).code, "precondition_failed");

  for (const id of ["a", "b", "c"]) await client.putSubscription(id, [], { ttlS: 600 });
  const listed = await take(client.list("/v1/subscriptions", { query: { limit: 2 } }));
  same(
    listed.map(({ id }) => id),
    ["a", "b", "c"],
  );
  const old = await client.getSubscription("a", { withEtag: true });
  const changed = await client.putSubscription("a", NUMBERED, { ifMatch: old.etag });
  await client.deleteSubscription("a", { ifMatch: changed.etag });

  const url = await host("closed_url");
  const { secret } = await client.putWebhook("w", url, { subscription: "b", everyS: 60, by: "n" });
  const hook = await client.getWebhook("w", { withEtag: true });
  same([secret.slice(0, 6), hook.url, hook.every_s, hook.state], ["whsec_", url, 60, "active"]);
  const edited = await client.putWebhook("w", url, { subscription: "b", ifMatch: hook.etag });
  const [kept] = await take(client.listWebhooks({ withEtag: true }));
  same([typeof kept.etag, edited.etag, kept.etag === hook.etag], ["string", kept.etag, false]);
  await client.deleteWebhook("w", { ifMatch: kept.etag });
  same(await take(client.listWebhooks()), []);

  // The broker's pages hold 3 events.
  await client.publish(range(8).map((n) => ({ n, truck: n % 5 })));
  same(numbersOf(await take(client.search([], { order: "newest", limit: 5 }))), [7, 6, 5, 4, 3]);
  const latest = client.latest("truck", [], { having: [{ key: "n", op: "ne", val: 6 }] });
  same([numbersOf(await take(latest)), typeof latest.cursor], [[3, 4, 5, 7], "string"]);
}
