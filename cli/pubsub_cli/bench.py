"""`pubsub-sgx bench`: measure the matcher, its peers, the whole broker and pipelines."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click

from pubsub_cli import bench_broker, bench_isolation
from pubsub_cli.interpreters import find_interpreter, matcher_environment
from pubsub_cli.output import counted, failure, status
from pubsub_files.events import read_values
from pubsub_loadgen import dataset, pipelines, workloads
from pubsub_loadgen.broker import experiments as broker_experiments
from pubsub_loadgen.broker.experiments import release
from pubsub_loadgen.engine import experiments as engine_experiments
from pubsub_loadgen.engine import single
from pubsub_loadgen.engine.errors import BenchError
from pubsub_loadgen.engine.measure import Runtime
from pubsub_loadgen.peers import experiments as peer_experiments
from pubsub_loadgen.report import machine, plots, tables
from pubsub_loadgen.report.result import Result
from pubsub_loadgen.report.suite import SuiteReport, now
from pubsub_schemas.errors import Invalid

_ENGINE_EXPERIMENTS = {"peers": peer_experiments.peers, **engine_experiments.EXPERIMENTS}
_OTHER_EXPERIMENTS = {**broker_experiments.EXPERIMENTS, **pipelines.EXPERIMENTS}
_RELEASE = "release"
_NAMES = [*_ENGINE_EXPERIMENTS, _RELEASE, *_OTHER_EXPERIMENTS]
# Names that `--only` took in an earlier release, each with the nearest experiment of today.
_FORMER_NAMES = {
    "policies": "permissions",
    "customers": "permissions",
    "strangers": "neighbours",
    "shapes": "peers",
    "slow_reader": "reconnect_storm",
    "start_up": "reopen",
}
_ROWS = click.IntRange(1, 5_000_000)
_NEW_FOLDER = click.Path(file_okay=False, path_type=Path)

_dataset_argument = click.argument(
    "folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, not tables.")
_pypy_option = click.option(
    "--pypy",
    metavar="PATH",
    envvar="PUBSUB_SGX_PYPY",
    help="The matcher's interpreter. By default, the one that `serve` would find.",
)


@click.group()
def bench() -> None:
    """Measure the matcher, its peers, the broker and pipelines."""


@bench.command()
@click.argument("name", type=click.Choice(workloads.NAMES))
@click.argument("folder", metavar="DIR", type=_NEW_FOLDER)
@click.option("--subscriptions", type=_ROWS, help="By default 256 for wide, else 100,000.")
@click.option("--events", type=_ROWS, default=20_000, show_default=True)
@click.option("--seed", type=int, default=1, show_default=True)
def workload(name: str, folder: Path, subscriptions: int | None, events: int, seed: int) -> None:
    """Write subscriptions.ndjson and events.ndjson into DIR."""
    size = subscriptions or workloads.USUAL_SUBSCRIPTIONS[name]
    dataset.write(dataset.generate(name, size, events, seed), folder)
    status(f"Wrote {counted(size, 'subscription')} and {counted(events, 'event')} to {folder}")


@bench.command()
@_dataset_argument
@_json_option
@_pypy_option
def engine(folder: Path, as_json: bool, pypy: str | None) -> None:
    """Time one matcher on the files in DIR.

    DIR holds subscriptions.ndjson, with one filter a line, and events.ndjson. The time runs from
    JSON text to matched ids. The command fails if the answers differ from a plain scan's.
    """
    started = time.monotonic()
    with _failures_reported():
        found = single.run(_read(folder), _runtime(pypy), lambda: time.monotonic() - started)
    click.echo(json.dumps(found) if as_json else single.table(found))


@bench.command()
@_dataset_argument
@_json_option
@_pypy_option
def peers(folder: Path, as_json: bool, pypy: str | None) -> None:
    """Compare the matcher with event-ruler and Quamina, on the files in DIR.

    event-ruler needs a JDK and Maven, and Quamina needs Go. A peer without them is skipped.
    """
    with _failures_reported():
        result = peer_experiments.on_dataset(folder.resolve().name, _read(folder), _runtime(pypy))
    click.echo(json.dumps(result) if as_json else tables.section(result))


@bench.command("all", epilog=f"The experiments: {', '.join(_NAMES)}.")
@click.option(
    "--out",
    metavar="DIR",
    type=_NEW_FOLDER,
    help="Also write results and plots into this folder, beside those of other experiments there.",
)
@click.option("--quick", is_flag=True, help="Small and short, to see that everything runs.")
@click.option(
    "--only",
    multiple=True,
    metavar="NAME",
    type=click.Choice([*_NAMES, *_FORMER_NAMES]),
    help="May be repeated.",
)
@click.option(
    "--baseline-python",
    metavar="PATH",
    type=click.Path(exists=True, dir_okay=False, executable=True),
    help=f"The Python for which another release is installed. `{_RELEASE}` needs it.",
)
@_json_option
@_pypy_option
def run_all(
    out: Path | None,
    quick: bool,
    only: tuple[str, ...],
    baseline_python: str | None,
    as_json: bool,
    pypy: str | None,
) -> None:
    """Run every experiment, and set each target beside its figure.

    A missed target is reported. A wrong answer, or an experiment that cannot finish, also makes
    the command fail. --pypy is for the experiments on the matcher alone.
    """
    if _RELEASE in only and baseline_python is None:
        raise click.UsageError(f"The experiment `{_RELEASE}` needs --baseline-python.")
    runtime = _runtime(pypy)
    experiments = _experiments(runtime, baseline_python)
    report = SuiteReport(machine.describe(runtime.interpreter), now(), quick)
    earlier = None if out is None else _prepare(out, report)

    def show(markdown: str) -> None:
        if not as_json:
            click.echo(markdown + "\n")

    show(report.opening())
    for name in dict.fromkeys(map(_current_name, only or experiments)):
        status(f"Running {name}")
        report.run(name, experiments[name])
        show(report.section(name))
        if out is not None:
            # Save after each experiment, so that an interrupted run keeps its results.
            report.merged_with(earlier, _NAMES).save(out)
    click.echo(report.as_json() if as_json else report.summary())
    if report.failures:
        raise failure("; ".join(f"{name}: {why}" for name, why in report.failures.items()))


for command in (
    bench_broker.broker,
    bench_isolation.isolation,
    bench_isolation.search,
    bench_broker.wrk_script,
    bench_broker.goreplay,
):
    bench.add_command(command)


def _experiments(runtime: Runtime, baseline: str | None) -> dict[str, Callable[[bool], Result]]:
    return {
        **{name: partial(experiment, runtime) for name, experiment in _ENGINE_EXPERIMENTS.items()},
        **({_RELEASE: partial(release.against, baseline)} if baseline else {}),
        **_OTHER_EXPERIMENTS,
    }


def _current_name(name: str) -> str:
    if name in _FORMER_NAMES:
        status(f"The experiment {name} is gone, and {_FORMER_NAMES[name]} runs in its place")
    return _FORMER_NAMES.get(name, name)


def _prepare(out: Path, report: SuiteReport) -> SuiteReport | None:
    """Makes the folder, and returns the report that is saved there, if its results can be kept."""
    with _failures_reported():
        plots.require_matplotlib()
        earlier = SuiteReport.load(out)
    out.mkdir(parents=True, exist_ok=True)
    if earlier is not None and not report.is_comparable_to(earlier):
        status(f"Replacing the results in {out}: they are of another size, machine or version")
        return None
    return earlier


def _runtime(pypy: str | None) -> Runtime:
    return Runtime(find_interpreter(pypy), matcher_environment())


def _read(folder: Path) -> dataset.Dataset:
    return dataset.Dataset(
        _read_file(folder / dataset.SUBSCRIPTIONS_FILE, dataset.check_filters),
        _read_file(folder / dataset.EVENTS_FILE, dataset.check_events),
    )


def _read_file(path: Path, check: Callable[[dataset.Values], list[bytes]]) -> list[bytes]:
    try:
        with path.open("rb") as file:
            return check(read_values(file))
    except FileNotFoundError:
        fix = "`pubsub-sgx bench workload` writes an example"
        raise failure(f"{path}: this file is missing; {fix}") from None
    except Invalid as error:
        raise failure(f"{path}: {error}") from None


@contextmanager
def _failures_reported() -> Iterator[None]:
    try:
        yield
    except BenchError as error:
        raise click.ClickException(str(error)) from None
