"""`bench isolation` and `bench search`: how much can one org harm another?"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Sequence

import click

from pubsub_cli.bench_broker import Number
from pubsub_cli.output import counted, status
from pubsub_loadgen.broker.experiments.isolation import as_result
from pubsub_loadgen.broker.isolation import generator
from pubsub_loadgen.broker.isolation import search as searching
from pubsub_loadgen.broker.isolation.apart import run_apart
from pubsub_loadgen.broker.isolation.cases import cases
from pubsub_loadgen.broker.isolation.outcome import Outcome
from pubsub_loadgen.broker.isolation.scenario import Scenario
from pubsub_loadgen.broker.isolation.trial import Options
from pubsub_loadgen.report import tables

_SECONDS = Number(0.1, 86_400)
_SEARCH_OPTIONS = Options(alone_s=1, load_s=2, limit_s=10)

_python = click.option(
    "--python",
    type=click.Path(exists=True, dir_okay=False, executable=True),
    default=sys.executable,
    metavar="PATH",
    help="Measure the broker that is installed for this Python, such as another release's.",
)
_partners_only = click.option(
    "--partners-only",
    is_flag=True,
    help="The quiet org takes no events from the costly one, as after `partner suspend '*'`.",
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, not tables.")


@click.command(epilog=f"The cases: {', '.join(cases())}.")
@click.argument("names", metavar="[CASE | SEED]...", nargs=-1)
@click.option(
    "--scale", type=Number(0.001, 100), default=1, metavar="X", help="Times a case's usual size."
)
@click.option(
    "--seconds",
    type=_SECONDS,
    default=Options().load_s,
    show_default=True,
    metavar="S",
    help="For how long the costly org keeps up its load.",
)
@click.option(
    "--limit",
    type=_SECONDS,
    default=Options().limit_s,
    show_default=True,
    metavar="S",
    help="Time after which a case is cut short.",
)
@click.option("--show", is_flag=True, help="Print the steps, and run nothing.")
@_partners_only
@_python
@_json
def isolation(
    names: tuple[str, ...],
    scale: float,
    seconds: float,
    limit: float,
    show: bool,
    partners_only: bool,
    python: str,
    as_json: bool,
) -> None:
    """Measure a quiet org's latency beside a costly org.

    This runs the given cases, or seeds from `bench search`, or else every case. Each gets a broker
    of its own on loopback.
    """
    known = cases(scale)
    for name in names:
        if name not in known and not generator.SEED.fullmatch(name):
            raise click.UsageError(f"{name!r} is neither a seed nor one of {', '.join(known)}.")
    scenarios = [known.get(name) or generator.generate(name) for name in names or known]
    if partners_only:
        scenarios = [each.with_partners_only() for each in scenarios]
    if show:
        click.echo("\n\n".join(map(_steps, scenarios)))
        return
    options = Options(load_s=seconds, limit_s=limit, python=python)
    _print([_try(scenario, options) for scenario in scenarios], as_json)


@click.command()
@click.option(
    "--seconds",
    type=_SECONDS,
    default=300,
    show_default=True,
    metavar="S",
    help="Time after which no new trial starts.",
)
@click.option("--seed", type=int, default=1, show_default=True)
@click.option("--worst", type=click.IntRange(1), default=5, show_default=True, metavar="N")
@_partners_only
@_python
@_json
def search(
    seconds: float, seed: int, worst: int, partners_only: bool, python: str, as_json: bool
) -> None:
    """Search for the costly org that harms a quiet one most.

    This tries random tenants, then grows and mutates the worst. Each gets a broker of its own on
    loopback. `bench isolation SEED` runs one of them again.
    """
    options = _SEARCH_OPTIONS._replace(python=python)

    def try_seed(name: str) -> Outcome:
        scenario = generator.generate(name)
        return _try(scenario.with_partners_only() if partners_only else scenario, options)

    outcomes = list(searching.search(seed, seconds, try_seed, time.monotonic))
    missed = sum(outcome.harm > 1 for outcome in outcomes)
    status(f"{missed} of {counted(len(outcomes), 'tenant')} made the broker miss a target")
    found = searching.worst(outcomes, worst)
    _print(found, as_json)
    if not as_json:
        click.echo("".join(f"\n{_steps(outcome.scenario)}\n" for outcome in found), nl=False)


def _try(scenario: Scenario, options: Options) -> Outcome:
    outcome = run_apart(scenario, options)
    status(
        f"{scenario.name}: harm {outcome.harm:.1f}, p99 {outcome.during_load.p99_ms:,.0f} ms, "
        f"longest {outcome.longest_ms:,.0f} ms; others: {outcome.describe_others()}; "
        f"costly org: {outcome.describe_costly()}"
    )
    return outcome


def _print(outcomes: Sequence[Outcome], as_json: bool) -> None:
    result = as_result(outcomes)
    click.echo(json.dumps(result) if as_json else tables.section(result))


def _steps(scenario: Scenario) -> str:
    flag = " --partners-only" if scenario.has_partners_only else ""
    lines = [f"pubsub-sgx bench isolation {scenario.name}{flag}"]
    if scenario.cluster:
        lines.append("  on JetStream, with a second proxy for the costly org")
    for phase in "victims", "setup", "load":
        lines += [f"  {phase + ':':8} {step}" for step in getattr(scenario, phase)]
    return "\n".join(lines)
