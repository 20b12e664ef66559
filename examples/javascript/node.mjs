// Subscribes to warm loads, publishes two readings, and prints each match until it is stopped.
import { Broker } from "./pubsub.mjs";

const { PUBSUB_SGX_URL = "https://localhost:8443", PUBSUB_SGX_TOKEN } = process.env;
const broker = new Broker(PUBSUB_SGX_URL, PUBSUB_SGX_TOKEN);

await broker.subscribe("warm", [{ key: "temp", op: "gt", val: 8 }]);
await broker.publish([
  { truck: "t1", temp: 4 },
  { truck: "t2", temp: 11 },
]);
for await (const event of broker.events("warm")) console.log(JSON.stringify(event.data));
