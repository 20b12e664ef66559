"""`pubsub-sgx subscribe`: matching events, as NDJSON."""

import re
import select
import shlex
import sys
from contextlib import ExitStack, suppress
from functools import partial
from http import HTTPStatus
from typing import Literal

import click

from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.durations import delay_option, every_option, spell_seconds
from pubsub_cli.output import (
    counted,
    failure,
    print_events,
    require_output,
    show_warnings,
    status,
)
from pubsub_cli.times import time_option
from pubsub_cli.typed_filters import parse_typed_filter
from pubsub_sgx import Client, Event, GapError, PubSubError, RefusedError, Stream

Start = Literal["now", "earliest"]

# How long a temporary subscription outlives a command that was killed, or a broken connection.
_TEMPORARY_TTL_S = 300
_OUTPUT_CHECK_S = 0.25


def _parse_shard(_context: object, _option: object, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if found is None or int(found[1]) >= int(found[2]):
        raise click.BadParameter("write I/N, counting from 0: 0/2 and 1/2 are the two halves")
    return int(found[1]), int(found[2])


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
    help="Where a new subscription begins.  [default: now; earliest with --after or --from]",
)
@click.option("--after", metavar="CURSOR", help="Resume after this cursor, or from 'now'.")
@time_option("--from", "since", help="Start at this time, such as 2h, yesterday or 2026-03-03.")
@click.option(
    "--consumer",
    metavar="NAME",
    help="Have the broker keep the position under this name, which is also the default --id.",
)
@click.option("--shard", metavar="I/N", callback=_parse_shard, help="Take part I of N, from 0.")
@click.option("--by", metavar="PATH", help="The field that is the key for --shard and --every.")
@every_option
@delay_option
@click.option("--count", type=click.IntRange(min=1), metavar="N", help="Stop after N events.")
@click.option("--envelope", is_flag=True, help="Print each event's cursor, publisher and time too.")
@with_connection
def subscribe(
    connect: Connect,
    constraints: tuple[str, ...],
    durable_id: str | None,
    start: Start | None,
    after: str | None,
    since: str | None,
    consumer: str | None,
    shard: tuple[int, int] | None,
    by: str | None,
    every_s: int,
    delay_s: int,
    count: int | None,
    envelope: bool,
) -> None:
    """Print the events that meet all CONSTRAINTS.

    Each is one line of JSON.

    \b
    Quote each constraint, or give a filter as JSON:
      pubsub-sgx subscribe 'lat > 50' 'id = truck-bcd'
      pubsub-sgx subscribe 'status in late, lost' 'eta exists'
      pubsub-sgx subscribe 'lat,lon within 5km of 51.95,4.14'
    """
    if every_s and by is None:
        raise click.UsageError("--every needs --by, as in --every 1m --by id")
    if not every_s and (shard is None) != (by is None):
        raise click.UsageError("--shard and --by go together, as in --shard 0/4 --by id")
    if since is not None and "now" in (start, after):
        raise click.UsageError("--from starts in the past, so it does not go with 'now'")
    require_output()
    # A temporary subscription would miss what is published between a consumer's runs.
    durable_id = consumer if durable_id is None else durable_id
    wanted = parse_typed_filter(constraints) if constraints else None
    # A subscription that began now would skip all that lies between the cursor or time and now.
    start = start or ("now" if after in (None, "now") and since is None else "earliest")
    with suppress(KeyboardInterrupt), connect() as client, ExitStack() as cleanup:
        open_stream = partial(
            client.stream, since=since, shard=shard, by=by, every_s=every_s or None, delay_s=delay_s
        )
        if durable_id is None:
            # A delayed stream's "now" is in the past, so its subscription must reach back there.
            made = client.create_subscription(
                wanted or [], start="earliest" if delay_s else start, ttl_s=_TEMPORARY_TTL_S
            )
            cleanup.callback(_remove, connect, made["id"])
            show_warnings(made.get("warnings", []))
            # The cursor that is printed on exit will resume with a new temporary subscription. One
            # from before this subscription's start would then replay older events.
            after = after or ("now" if start == "now" else None)
            stream = open_stream(made["id"], after=after)
        else:
            if wanted is None:
                _create_if_missing(client, durable_id, start)
            else:
                made = client.put_subscription(durable_id, wanted, start=start)
                show_warnings(made.get("warnings", []))
            stream = open_stream(durable_id, after=after, consumer=consumer)
        with stream:
            _Printer(count, envelope, consumer, delay_s, every_s, by).follow(stream)


class _Printer:
    """Prints a stream, and knows the cursor up to which all was printed."""

    def __init__(
        self,
        count: int | None,
        envelope: bool,
        consumer: str | None,
        delay_s: int,
        every_s: int,
        by: str | None,
    ) -> None:
        self._count_max = count or sys.maxsize
        self._envelope = envelope
        self._consumer = consumer
        self._delay = spell_seconds(delay_s) if delay_s else None
        self._every = spell_seconds(every_s) if every_s else None
        self._by = by or ""
        self._standby: bool | None = None
        self._printed = 0
        self._cursor: str | None = None

    def follow(self, stream: Stream) -> None:
        self._cursor = stream.cursor
        # Resumed without its delay, a stream would pass over the events that need one.
        pace = f"--delay {self._delay} " if self._delay else ""
        pace += f"--every {self._every} --by {shlex.quote(self._by)} " if self._every else ""
        try:
            while self._printed < self._count_max and not _output_closed():
                self._announce(stream.standby)
                self._print(stream.receive(_OUTPUT_CHECK_S), stream)
        except GapError as gap:
            fix = f"to go on from there, pass {pace}--after {gap.cursor}"
            raise failure(f"{gap}; {fix}") from None
        except BrokenPipeError:
            pass  # The reader has had enough, as `head` does.
        finally:
            resume = f"--consumer {self._consumer}" if self._consumer else f"--after {self._cursor}"
            status(f"Printed {counted(self._printed, 'event')}. Resume with {pace}{resume}")

    def _announce(self, standby: bool) -> None:
        if standby == self._standby:
            return
        self._standby = standby
        if standby:
            status(f"Standing by while another stream reads as {self._consumer}; Ctrl-C stops.")
        else:
            age = f" to be {self._delay} old" if self._delay else ""
            every = f", which come every {self._every}" if self._every else ""
            status(f"Subscribed. Waiting for events{age}{every}; Ctrl-C stops.")

    def _print(self, events: list[Event], stream: Stream) -> None:
        wanted = events[: self._count_max - self._printed]
        print_events(wanted, self._envelope)
        self._printed += len(wanted)
        self._cursor = stream.cursor if len(wanted) == len(events) else wanted[-1].cursor
        if wanted and self._consumer is not None:
            stream.ack(self._cursor)


def _remove(connect: Connect, subscription_id: str) -> None:
    # One short try, so that quitting is quick. If it fails, the TTL removes the subscription.
    with suppress(PubSubError), connect(timeout_s=3, retry_for_s=0) as client:
        client.delete_subscription(subscription_id)


def _create_if_missing(client: Client, subscription_id: str, start: Start) -> None:
    """Create it with an empty filter. That must not replace a filter, as it matches everything."""
    if _exists(client, subscription_id):
        return
    try:
        client.put_subscription(subscription_id, [], start=start, if_none_match="*")
    except RefusedError as error:
        if error.status != HTTPStatus.PRECONDITION_FAILED:
            raise


def _exists(client: Client, subscription_id: str) -> bool:
    try:
        client.get_subscription(subscription_id)
    except RefusedError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return False
    return True


def _output_closed() -> bool:
    """Whether standard output's reader has exited. On an idle stream no write would show it."""
    poller = select.poll()
    poller.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return any(flags & (select.POLLERR | select.POLLHUP) for _, flags in poller.poll(0))
