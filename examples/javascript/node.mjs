// Subscribes to warm loads, publishes two readings, and prints each match until it is stopped.
import { readFile } from "node:fs/promises";

import { Broker } from "./pubsub.mjs";

const { PUBSUB_SGX_URL = "https://localhost:8443", PUBSUB_SGX_TOKEN, PUBSUB_SGX_TOKEN_FILE } = process.env;
const readToken = async () => (await readFile(PUBSUB_SGX_TOKEN_FILE, "utf8")).trim();
const broker = new Broker(PUBSUB_SGX_URL, PUBSUB_SGX_TOKEN_FILE ? readToken : PUBSUB_SGX_TOKEN);

await broker.subscribe("warm", [{ key: "temp", op: "gt", val: 8 }]);
await broker.publish([
  { truck: "t1", temp: 4 },
  { truck: "t2", temp: 11 },
]);
for await (const event of broker.events("warm")) console.log(JSON.stringify(event.data));
