"""`bench broker`, and the commands that write load-test inputs for wrk and GoReplay."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import asdict
from typing import IO, Any

import click

from pubsub_cli.output import status
from pubsub_loadgen import dataset, workloads, wrk
from pubsub_loadgen.broker.driver import Load, Result
from pubsub_loadgen.broker.errors import run
from pubsub_loadgen.broker.request_source import BATCH_MAX
from pubsub_loadgen.broker.whole_path import whole_path
from pubsub_loadgen.goreplay import records
from pubsub_loadgen.report.result import Cell
from pubsub_loadgen.report.tables import table

Command = Callable[..., None]

_FIGURES = {
    "events_per_s": "Events a second, with all their matches delivered",
    "deliveries_per_s": "Deliveries a second: events that matched",
    "matches_per_s": "Matches a second",
}
_LATENCIES = {
    "p50_ms": "Latency p50, ms",
    "p99_ms": "Latency p99, ms",
    "p99_9_ms": "Latency p99.9, ms",
    "send_lag_p50_ms": "Wait before sending p50, ms",
}


class Number(click.FloatRange):
    """A FloatRange that also rejects NaN, which click's own range check lets through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail("give a number.", param, ctx)
        return number


def _option(
    name: str, kind: Any, default: float | None, meaning: str, metavar: str = "N"
) -> Callable[[Command], Command]:
    return click.option(
        name, type=kind, default=default, show_default=True, metavar=metavar, help=meaning
    )


_RATE = Number(0.1, 1e7)
_workload = click.option(
    "--workload", type=click.Choice(workloads.NAMES), default="fleet", show_default=True
)
_subscriptions = _option(
    "--subscriptions", click.IntRange(1, 1_000_000), None, "By default 100,000, or 256 for wide."
)
_events = _option("--events", click.IntRange(1, 200_000), 20_000, "Different events.")


@click.command()
@_workload
@_subscriptions
@_events
@_option("--matchers", click.IntRange(1, 64), 1, "Matcher processes.")
@_option("--batch", click.IntRange(1, BATCH_MAX), 500, "Events a request.")
@_option("--connections", click.IntRange(1, 512), 4, "Connections that publish.")
@_option("--rate", _RATE, None, "Events a second. Without it, flat out.", "R")
@_option("--seconds", Number(0.1, 3600), 10, "Time that is measured.", "S")
@_option("--warm-up", Number(0, 3600), 3, "Seconds of the same load before that.", "S")
@click.option("--pypy", metavar="PATH", help="The interpreter that runs matchers.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
def broker(
    workload: str,
    subscriptions: int | None,
    events: int,
    matchers: int,
    batch: int,
    connections: int,
    rate: float | None,
    seconds: float,
    warm_up: float,
    pypy: str | None,
    as_json: bool,
) -> None:
    """Measure the whole path, from publisher to subscriber.

    This starts a broker of its own on loopback, with TLS, a synced log and a policy between two
    orgs. What arrives is checked against a plain scan, and a difference gives status 1.

    The log goes in a temporary folder. Set TMPDIR to put it on the disk that you want to measure.
    """
    load = Load(batch, connections, seconds, warm_up, rate)
    filters, pool = workloads.generate(workload, subscriptions, events)

    async def measure() -> dict[str, Any]:
        status(f"Loading {len(filters):,} subscriptions and checking what they match")
        async with whole_path(filters, pool, matchers, pypy) as path:
            status(f"Publishing for {warm_up + seconds:g} s")
            return {
                "workload": workload,
                "subscriptions": len(filters),
                "matchers": matchers,
                "interpreter": path.broker.interpreter,
                **asdict(load),
                "scanned_events": path.scanned_events,
                **_as_json(await path.measure(load)),
            }

    report = run(measure())
    click.echo(json.dumps(report) if as_json else _as_text(report))


@click.command("wrk-script")
@click.argument("file", type=click.File("wb"), default="-")
def wrk_script(file: IO[bytes]) -> None:
    """Print a Lua script for wrk2 or wrk, or write it to FILE.

    It publishes a file of events with a bearer token. Its first lines say how to run it.
    """
    file.write(wrk.script())


@click.command()
@click.argument("file", type=click.File("wb"))
@_workload
@_subscriptions
@_events
@_option("--batch", click.IntRange(1, BATCH_MAX), 1, "Events a request.")
@_option("--rate", _RATE, 500, "Events a second, when replayed.", "R")
def goreplay(
    file: IO[bytes], workload: str, subscriptions: int | None, events: int, batch: int, rate: float
) -> None:
    """Write a workload's events to FILE, for GoReplay to replay.

    \b
    SSL_CERT_FILE=.pubsub-sgx/ca.pem gor --input-file FILE \\
      --output-http https://127.0.0.1:8443 --output-http-workers 16 \\
      --http-set-header "Authorization: Bearer $TOKEN" --exit-after 60s

    GoReplay retries nothing, and keeps the order only with one worker. For over 1,000 requests a
    second, raise its --input-file-read-depth.
    """
    size = subscriptions or workloads.USUAL_SUBSCRIPTIONS[workload]
    file.writelines(records(dataset.generate(workload, size, events).events, batch, rate))


def _as_json(result: Result) -> dict[str, Any]:
    return {
        **{name: getattr(result, name) for name in _FIGURES},
        "latency": result.latency and result.latency._asdict(),
        "processes": [usage._asdict() for usage in result.usage],
    }


def _as_text(report: dict[str, Any]) -> str:
    rate, latency = report["rate"], report["latency"]
    figures: list[list[Cell]] = [[label, report[name]] for name, label in _FIGURES.items()]
    figures += [[label, latency[name]] for name, label in _LATENCIES.items() if latency]
    processes = [list(usage.values()) for usage in report["processes"]]
    pace = f"at {rate:,g} events a second" if rate else "flat out"
    return "\n\n".join(
        [
            "{workload}, {subscriptions:,} subscriptions; matchers: {matchers}, on {interpreter}; "
            "batch: {batch}; connections: {connections}; {pace}".format(**report, pace=pace),
            table(["Figure", "Measured"], figures),
            table(["Process", "CPU, % of a core", "Memory, MiB"], processes),
            "Latency counts from the time at which each event was due to be sent."
            if rate
            else "Flat out, latency is mostly queueing. Measure it with --rate.",
            f"Every delivery was checked, and {report['scanned_events']:,} events against all "
            "filters. Nothing ran in an enclave.",
        ]
    )
