// The Operations page: rates, lag and matchers, polled from /metrics and /v1/cluster.

import { counted, fromTemplate, html, setText } from "./dom.js";
import { Reading } from "./metrics.js";
import { Tile } from "./tile.js";

const POLL_MS = 2000;

const count = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
const perSecond = (value) => `${count(value)} /s`;
const duration = (seconds) => (seconds < 1 ? `${count(seconds * 1000)} ms` : `${count(seconds)} s`);

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${count(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// A title, a format, and how to get the figure and its note from the last two readings.
const FIGURES = [
  [
    "Published",
    perSecond,
    (now, before) => [
      now.rate(before, "published_events_total"),
      `${counted(now.sum("published_events_total"), "event")} since the start`,
    ],
  ],
  [
    "Delivered",
    perSecond,
    (now, before) => [
      now.rate(before, "delivered_events_total"),
      `${counted(now.sum("delivered_events_total"), "event")} since the start`,
    ],
  ],
  [
    "Open streams",
    count,
    (now) => [
      now.sum("streams"),
      `${count(now.sum("streams", 'state="catching_up"'))} catching up · ` +
        `${counted(now.max("subscriptions"), "subscription")}`,
    ],
  ],
  [
    "Mean time to disk",
    duration,
    (now, before) => [
      now.rate(before, "publish_duration_seconds_sum") /
        now.rate(before, "publish_duration_seconds_count"),
      `The log holds ${size(now.max("log_bytes"))}`,
    ],
  ],
  [
    "Matching lag",
    duration,
    (now) => [now.max("matching_lag_seconds"), "Of the next event to match"],
  ],
  [
    "Stream lag",
    duration,
    (now) => [now.max("stream_lag_seconds"), "Of the stream furthest behind"],
  ],
];

export function operationsPage({ api, signal }) {
  const ui = fromTemplate("operations-page");
  const tiles = FIGURES.map(([title, format, measure]) => ({
    tile: new Tile(title, format),
    measure,
  }));
  ui.tiles.append(...tiles.map(({ tile }) => tile.root));
  let before = null;

  async function update() {
    const now = new Reading(await api.text("GET", "/metrics"), performance.now() / 1000);
    for (const { tile, measure } of tiles) tile.add(...measure(now, before));
    // Unlike /metrics, this fails while the log is unreachable. The tiles are still updated then.
    const problem = await api.json("GET", "/v1/cluster").then(
      (cluster) => showCluster(cluster, now),
      (error) => error.message,
    );
    setText(ui.error, problem ?? "");
    before = now;
  }

  function showCluster({ partitions, replicas, matchers }, now) {
    setText(
      ui.layout,
      `${counted(partitions, "partition")}, ${counted(replicas, "replica")} of each`,
    );
    const headings = ["Name", "State", "Address", "Interpreter", "Partitions", "Busy"];
    const rows = matchers.map((matcher) => {
      const busy = now.rate(
        before,
        "matcher_busy_seconds_total",
        `matcher=${JSON.stringify(matcher.name)}`,
      );
      const tone = !matcher.connected ? "bad" : matcher.state === "active" ? "good" : "wait";
      const cells = [
        matcher.name,
        html(
          "span",
          { class: "badge", "data-tone": tone },
          matcher.connected ? matcher.state : "out of reach",
        ),
        matcher.address,
        matcher.interpreter ?? "",
        count(matcher.partitions),
        Number.isNaN(busy) ? "–" : `${count(100 * busy)} %`,
      ];
      return html("tr", {}, ...cells.map((cell) => html("td", {}, cell)));
    });
    ui.matchers.replaceChildren(
      html("thead", {}, html("tr", {}, ...headings.map((heading) => html("th", {}, heading)))),
      html("tbody", {}, ...rows),
    );
  }

  async function poll() {
    while (!signal.aborted) {
      await update().catch((error) => {
        setText(ui.error, error.message);
        for (const { tile } of tiles) tile.add(NaN);
      });
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  }

  poll();
  return { root: ui.root };
}
