"""`search` and `latest`: retained events, as a table on a terminal and as NDJSON in a pipe."""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import click

from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.durations import age_option
from pubsub_cli.event_table import event_table
from pubsub_cli.output import (
    counted,
    failure,
    print_events,
    require_output,
    shortened,
    status,
)
from pubsub_cli.times import time_option
from pubsub_cli.typed_filters import parse_typed_filter
from pubsub_sgx import Event, GapError, Results

# Events are printed so many at a time, which bounds memory. Each such part has its own heading.
_PART_EVENTS = 1000


def _query_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.argument("constraints", nargs=-1),
        age_option,
        click.option(
            "--count", type=click.IntRange(min=1), metavar="N", help="Stop after N events."
        ),
        click.option(
            "--column",
            "columns",
            metavar="PATH",
            multiple=True,
            help="Put this field at the front of the table. Repeat it for more.",
        ),
        click.option(
            "--envelope",
            is_flag=True,
            help="Print JSON with each event's cursor, publisher and time too.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@time_option("--from", "since", help="From this time on, such as 2h, yesterday or 2026-03-03.")
@time_option("--until", help="Before this time.")
@click.option("--newest", is_flag=True, help="Start with the newest event.")
@_query_options
@with_connection
def search(
    connect: Connect,
    constraints: tuple[str, ...],
    since: str | None,
    until: str | None,
    newest: bool,
    delay_s: int,
    count: int | None,
    columns: tuple[str, ...],
    envelope: bool,
) -> None:
    """Print the retained events that meet all CONSTRAINTS.

    A terminal gets a table, and a pipe one line of JSON for each.

    \b
    CONSTRAINTS are as for `subscribe`:
      pubsub-sgx search 'shipment = P7' --from yesterday --until today
      pubsub-sgx search 'lat > 50' --from 2h --newest --count 10
    """
    wanted = parse_typed_filter(constraints)
    with connect() as client:
        results = client.search(
            wanted,
            since=since,
            until=until,
            order="newest" if newest else "oldest",
            limit=count,
            delay_s=delay_s,
        )
        _show(results, columns, envelope)


@click.command()
@click.option("--by", metavar="PATH", required=True, help="The field that is the key, such as id.")
@click.option(
    "--having",
    metavar="CONSTRAINT",
    multiple=True,
    help="Leave out a key whose last event fails this. Repeat it for more.",
)
@_query_options
@with_connection
def latest(
    connect: Connect,
    constraints: tuple[str, ...],
    by: str,
    having: tuple[str, ...],
    delay_s: int,
    count: int | None,
    columns: tuple[str, ...],
    envelope: bool,
) -> None:
    """Print the last retained event for each key.

    Only events that meet all CONSTRAINTS count. A terminal gets a table, and a pipe one line of
    JSON for each.

    \b
    CONSTRAINTS are as for `subscribe`:
      pubsub-sgx latest --by truck 'type = position'
      pubsub-sgx latest --by truck --having 'lat,lon within 5km of 51.95,4.14'
    """
    wanted, kept = parse_typed_filter(constraints), parse_typed_filter(having)
    with connect() as client:
        results = client.latest(by, wanted, having=kept, limit=count, delay_s=delay_s)
        _show(results, (by, *columns), envelope)


def _show(results: Results, columns: Sequence[str], envelope: bool) -> None:
    """After a gap it prints the rest too, and then fails."""
    require_output()
    gaps: list[GapError] = []
    events, is_table = _past_gaps(results, gaps), sys.stdout.isatty() and not envelope
    printed, left_out = 0, ""
    while part := list(islice(events, _PART_EVENTS)):
        if is_table:
            table = event_table(part, columns, shutil.get_terminal_size().columns)
            click.echo("\n".join(table.lines))
            left_out = ", ".join(table.left_out) or left_out
        else:
            print_events(part, envelope)
        printed += len(part)
    if is_table and not printed:
        status("Found no event that you may see. If you expected some, run `pubsub-sgx diagnose`.")
    elif is_table:
        status(f"Found {counted(printed, 'event')}.")
    if left_out:
        status(f"No room for {shortened(left_out, 200)}. Use --column PATH, or a pipe for JSON.")
    if gaps:
        raise failure(f"{gaps[0]}, so the answer is incomplete")


def _past_gaps(results: Results, gaps: list[GapError]) -> Iterator[Event]:
    while True:
        try:
            yield from results
            return
        except GapError as gap:
            gaps.append(gap)
