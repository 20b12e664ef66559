"""`pubsub-sgx subscribe`: matching events, as NDJSON."""

import dataclasses
import select
import sys
from contextlib import ExitStack, suppress
from http import HTTPStatus
from typing import Any, Literal

import click

from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.output import counted, failure, print_json_lines, status
from pubsub_cli.typed_filters import parse_typed_filter
from pubsub_sgx import Client, Event, GapError, PubSubError, RefusedError, Stream

Start = Literal["now", "earliest"]

# How long a temporary subscription outlives a command that was killed, or a broken connection.
_TEMPORARY_TTL_S = 300
_OUTPUT_CHECK_S = 0.25


@click.command()
@click.argument("constraints", nargs=-1)
@click.option(
    "--id",
    "durable_id",
    metavar="ID",
    help="Keep the subscription under this id. With no constraints, open it as it is.",
)
@click.option(
    "--start",
    type=click.Choice(["now", "earliest"]),
    help="Where a new subscription begins.  [default: now; earliest with --after]",
)
@click.option("--after", metavar="CURSOR", help="Resume after this cursor, or from 'now'.")
@click.option("--count", type=click.IntRange(min=1), metavar="N", help="Stop after N events.")
@click.option("--envelope", is_flag=True, help="Print each event's cursor, publisher and time too.")
@with_connection
def subscribe(
    connect: Connect,
    constraints: tuple[str, ...],
    durable_id: str | None,
    start: Start | None,
    after: str | None,
    count: int | None,
    envelope: bool,
) -> None:
    """Print the events that meet all CONSTRAINTS, one JSON object a line.

    \b
    Quote each constraint, or give a filter as JSON:
      pubsub-sgx subscribe 'lat > 50' 'id = truck-bcd'
      pubsub-sgx subscribe 'status in late, lost' 'eta exists'
      pubsub-sgx subscribe 'lat,lon within 5km of 51.95,4.14'
    """
    wanted = parse_typed_filter(constraints) if constraints else None
    # A subscription that began now would skip all that lies between the cursor and now.
    start = start or ("now" if after in (None, "now") else "earliest")
    with suppress(KeyboardInterrupt), connect() as client, ExitStack() as cleanup:
        if durable_id is None:
            made = client.create_subscription(wanted or [], start=start, ttl_s=_TEMPORARY_TTL_S)
            cleanup.callback(_remove, connect, made["id"])
            # Its cursor may be used with another subscription, so it must not lie in the past.
            stream = client.stream(made["id"], after=after or ("now" if start == "now" else None))
        else:
            # To put an empty filter would widen an existing subscription to everything.
            if wanted is not None or not _exists(client, durable_id):
                client.put_subscription(durable_id, wanted or [], start=start)
            stream = client.stream(durable_id, after=after)
        with stream:
            _Printer(count, envelope).follow(stream)


class _Printer:
    """Prints a stream, and knows the cursor up to which all was printed."""

    def __init__(self, count: int | None, envelope: bool) -> None:
        self._count_max = count or sys.maxsize
        self._envelope = envelope
        self._printed = 0
        self._cursor: str | None = None

    def follow(self, stream: Stream) -> None:
        self._cursor = stream.cursor
        try:
            status("Subscribed. Waiting for events; Ctrl-C stops.")
            while self._printed < self._count_max and not _output_closed():
                self._print(stream.receive(_OUTPUT_CHECK_S), stream.cursor)
        except GapError as gap:
            raise failure(f"{gap}; to go on without them, pass --after {gap.cursor}") from None
        except BrokenPipeError:
            pass  # The reader has had enough, as `head` does.
        finally:
            status(f"Printed {counted(self._printed, 'event')}. Resume with --after {self._cursor}")

    def _print(self, events: list[Event], cursor: str | None) -> None:
        wanted = events[: self._count_max - self._printed]
        print_json_lines(_envelope(event) if self._envelope else event.data for event in wanted)
        self._printed += len(wanted)
        self._cursor = cursor if len(wanted) == len(events) else wanted[-1].cursor


def _remove(connect: Connect, subscription_id: str) -> None:
    # Nobody should wait to quit. If the broker is away, the ttl removes the subscription.
    with suppress(PubSubError), connect(timeout_s=3, retry_for_s=0) as client:
        client.delete_subscription(subscription_id)


def _exists(client: Client, subscription_id: str) -> bool:
    try:
        client.get_subscription(subscription_id)
    except RefusedError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return False
    return True


def _envelope(event: Event) -> dict[str, Any]:
    members = ((field.name, getattr(event, field.name)) for field in dataclasses.fields(event))
    return {name: value for name, value in members if value is not None}


def _output_closed() -> bool:
    """Whether the reader has gone. On a quiet stream, no write would fail and say so."""
    poller = select.poll()
    poller.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return any(flags & (select.POLLERR | select.POLLHUP) for _, flags in poller.poll(0))
