// The Events page: edit a filter, see why a sample matches it or not, and watch its stream.

import { debounced } from "./api.js";
import { isFenceOn } from "./constraints.js";
import { counted, escapeInvisible, fromTemplate, setText } from "./dom.js";
import { EventTable } from "./event_table.js";
import { follow } from "./feed.js";
import { FilterEditor } from "./filter_editor.js";
import { parseTyped } from "./json.js";
import { Plot } from "./plot.js";
import { Recent } from "./recent.js";
import { showWarnings } from "./warnings.js";

const REDRAW_MS = 200;
const STATES = {
  connecting: ["Connecting", "wait"],
  reconnecting: ["Reconnecting", "wait"],
  live: ["Live", "good"],
  stopped: ["Stopped", "bad"],
};

export function eventsPage(context) {
  const { api, signal } = context;
  const ui = fromTemplate("events-page");
  const editor = new FilterEditor(ui.filter, onFilter);
  const table = new EventTable(ui.table, pick);
  const plot = new Plot(ui, onFence);
  let recent = new Recent();
  let watching = new AbortController();
  let isPaused = false;
  let isStale = false;
  let isTyped = false;

  const explain = debounced(
    async () => {
      if (!context.sample.trim()) return null;
      const event = parseTyped(context.sample, "sample event");
      return api.json("POST", "/v1/explain", { filter: editor.filter, event });
    },
    (answer, error) => {
      editor.explain(answer?.constraints ?? []);
      if (answer) showWarnings(ui.warnings, answer);
      setText(ui.explainError, error?.message ?? "");
      if (!answer) setText(ui.verdict, "");
      else if (answer.matches) setText(ui.verdict, "The sample matches", "good");
      else setText(ui.verdict, "The sample does not match", "bad");
    },
  );

  function pick(event) {
    const lines = JSON.stringify(event.data, null, 2).split("\n");
    context.sample = ui.sample.value = lines.map(escapeInvisible).join("\n");
    explain();
  }

  function onFilter() {
    setText(ui.verdict, "");
    showWarnings(ui.warnings, null);
    explain();
    watch();
  }

  function onFence(fence) {
    editor.filter = [...editor.filter.filter((each) => !isFenceOn(each, fence.key)), fence];
    onFilter();
  }

  function watch() {
    watching.abort();
    const mine = AbortSignal.any([signal, (watching = new AbortController()).signal]);
    recent = new Recent();
    plot.restart(editor.filter);
    pause(false);
    setText(ui.notice, "");
    const listener = {
      state: (name) => setText(ui.state, ...STATES[name]),
      subscribed: (answer) => showWarnings(ui.warnings, answer),
      gap: () => setText(ui.notice, "Some events are missing: the broker dropped them unread."),
      events(events) {
        recent.add(events);
        if (!context.sample && !isTyped) pick(events[0]);
        isStale = true;
      },
    };
    const watched = context.roles.includes("subscribe")
      ? follow(api, { filter: editor.filter, start: ui.start.value }, listener, mine)
      : Promise.reject(new Error("Watching events needs the role subscribe."));
    watched.catch((error) => {
      if (mine.aborted) return;
      listener.state("stopped");
      setText(ui.notice, error.message);
    });
  }

  function pause(paused) {
    isPaused = paused;
    setText(ui.pause, paused ? "Resume" : "Pause");
    draw();
  }

  function draw() {
    isStale = false;
    setText(ui.count, `${counted(recent.count, "event")} received`);
    if (isPaused) return;
    ui.nothing.hidden = recent.count > 0;
    if (table.show(recent.events) && recent.count) editor.suggest(table.paths);
    plot.show(recent.events);
  }

  ui.sample.addEventListener("input", () => {
    context.sample = ui.sample.value;
    isTyped = true;
    explain();
  });
  ui.start.addEventListener("change", watch);
  ui.restart.addEventListener("click", watch);
  ui.pause.addEventListener("click", () => pause(!isPaused));
  const timer = setInterval(() => isStale && !ui.root.hidden && draw(), REDRAW_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  watch();

  return {
    root: ui.root,
    onShow() {
      ui.sample.value = context.sample;
      explain();
    },
  };
}
