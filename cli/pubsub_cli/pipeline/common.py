"""What the `pipeline` commands share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pubsub_cli.inputs import with_flag
from pubsub_cli.output import counted, failure, status
from pubsub_files.errors import InvalidFile
from pubsub_schemas.errors import Invalid
from pubsub_schemas.limits import Limits
from pubsub_schemas.shards import parse_shard

if TYPE_CHECKING:
    from pubsub_pipelines.internal import Plan

FILE = click.Path(dir_okay=False, path_type=Path)
OLD_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
definition_argument = click.argument("definition", metavar="FILE", type=OLD_FILE)
shard_option = click.option(
    "--shard", metavar="I/N", help="One of N workers, split by input.shard_by."
)
FOLDER = click.Path(file_okay=False, path_type=Path)
STATE = Path(".pubsub-sgx/pipelines")
# How a supervised worker says that starting it again would not help: its input has ended, or it has
# failed for good. One that somebody has merely stopped ends with 0, and is started again.
EXIT_ENDED, EXIT_FOR_GOOD = 4, 3

_WORKER_OPTIONS = (
    click.option(
        "--until-idle", metavar="TIME", help="End the input after this long with no event."
    ),
    click.option(
        "--memory",
        type=click.IntRange(1),
        default=512,
        show_default=True,
        metavar="MIB",
        help="The cap on what a worker remembers.",
    ),
    click.option(
        "--allow-partial",
        is_flag=True,
        help="Resume even if retention has dropped events that the state depends on.",
    ),
    click.option("--metrics-listen", metavar="HOST:PORT", help="Serve /metrics for Prometheus."),
)


def worker_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds what `run` and `up` both take."""
    for option in reversed(_WORKER_OPTIONS):
        command = option(command)
    return command


def load_plan(path: Path) -> Plan:
    from pubsub_pipelines.internal import Plan, read_definition

    try:
        return Plan(read_definition(path))
    except Invalid as error:
        raise failure(str(error)) from None


def parse_part(shard: str | None) -> tuple[int, int] | None:
    found = parse_shard(shard, shard and "any", Limits())
    return found and (found.number, found.total)


def warn_of_file(warning: InvalidFile) -> None:
    status(f"Warning: {with_flag(warning)}.")


def warn_of(warnings: list[str]) -> None:
    for warning in warnings:
        status(f"Warning: {warning}.")


def flow(counts: Counter[str]) -> str:
    taken, given = counted(counts["events"], "event"), counted(counts["results"], "result")
    given += f" and {counts['withheld']:,} that were sent before" if counts["withheld"] else ""
    return f"{taken} gave {given}, with {counts['late']:,} late and {counts['failed']:,} failed"
