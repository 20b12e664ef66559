"""`pubsub-sgx publish`: events from a file or a pipe."""

import math
import re
import time
from collections import deque
from typing import IO, Any

import click

from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.inputs import InputFile, with_file_options, with_flag
from pubsub_cli.output import counted, failure, print_json_lines, status
from pubsub_cli.pacing import Rate, Replay
from pubsub_cli.progress import progress_bar
from pubsub_cli.settings import Settings
from pubsub_files.errors import InvalidFile
from pubsub_files.events import Events, Place, read_events
from pubsub_files.options import Options
from pubsub_sgx import InputError, Publisher, PubSubError, RefusedError, internal

_EVENT_FIELD = re.compile(r"(?:event|line) (\d+)(?:, column \d+)?")
_SLEEP_MAX_S = 3600


class _Positive(click.FloatRange):
    def __init__(self) -> None:
        super().__init__(0, min_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return number if math.isfinite(number) else self.fail("give a finite number", param, ctx)


class _Unconfirmed:
    """Where in the input each event lies that the broker has not yet confirmed."""

    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._places: deque[Place] = deque()
        self._forgotten = 0

    def add(self, place: Place) -> None:
        self._forget_stored()
        self._places.append(place)

    def places(self) -> list[Place]:
        self._forget_stored()
        return list(self._places)

    def _forget_stored(self) -> None:
        while self._forgotten < self._publisher.stored:
            self._places.popleft()
            self._forgotten += 1


@click.command()
@click.argument("file", type=InputFile(), default="-")
@click.option(
    "--to",
    multiple=True,
    metavar="GROUP",
    help="Give the events whole to this group, in place of the standing policies. Repeatable.",
)
@click.option(
    "--id",
    "id_path",
    metavar="PATH",
    help="Skip each event whose value here you have sent before, so that a repeat is harmless.",
)
@click.option("--topic", metavar="TOPIC", help="Give each event this topic.")
@click.option("--rate", type=_Positive(), metavar="N", help="At most this many events a second.")
@click.option("--replay", metavar="FIELD", help="Keep the gaps between the times in this field.")
@click.option("--speed", type=_Positive(), metavar="N", help="Replay this many times as fast.")
@click.option("--flatten", is_flag=True, help='Send {"a": {"b": 1}} as {"a_b": 1}.')
@click.option("--dry-run", is_flag=True, help="Print the events as NDJSON, and send nothing.")
@with_file_options
@with_connection
def publish(
    connect: Connect,
    file: IO[bytes],
    file_options: Options,
    to: tuple[str, ...],
    id_path: str | None,
    topic: str | None,
    rate: float | None,
    replay: str | None,
    speed: float | None,
    flatten: bool,
    dry_run: bool,
) -> None:
    """Publish the events in FILE, or on standard input.

    The input is JSON, NDJSON, CSV or TSV, which may be gzipped, or an Excel workbook or Parquet.
    Events are stored in order, up to the first fault.
    """
    replayer = _replay(replay, speed)
    if file.isatty():
        status("Type one JSON object a line; end with Ctrl-D.")
    events = read_events(file, file_options, _warn)
    if rate or replayer:
        events = _paced(events, Rate(rate) if rate else None, replayer, wait=not dry_run)
    if flatten:
        events = _flattened(events)
    if dry_run:
        _print_all(events)
        return
    with connect() as client:
        publisher = client.publisher(to=to or None, id=id_path, topic=topic)
        if id_path is not None:
            events = _warning_past(Settings.max_ids, events)
        with progress_bar(file, lambda: publisher.stored):
            _publish_all(events, publisher)
    published = f"Published {counted(publisher.stored - publisher.skipped, 'event')}"
    skipped = f", and skipped {publisher.skipped:,} whose id was sent before"
    click.echo(f"{published}{'' if id_path is None else skipped}.")


def _warn(warning: InvalidFile) -> None:
    status(f"Warning: {with_flag(warning)}.")


def _replay(key: str | None, speed: float | None) -> Replay | None:
    if key is None and speed is not None:
        raise click.UsageError("--speed needs --replay FIELD; for a steady pace, use --rate")
    try:
        return None if key is None else Replay(key, speed or 1, _warn)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--replay") from None


def _paced(events: Events, rate: Rate | None, replay: Replay | None, *, wait: bool) -> Events:
    for event, place in events:
        now_s = time.monotonic()
        due_s = replay.due_s(event, place, now_s) if replay else now_s
        if rate:
            due_s = rate.due_s(max(due_s, now_s))
        while wait and (left_s := due_s - time.monotonic()) > 0:
            time.sleep(min(left_s, _SLEEP_MAX_S))
        yield event, place


def _warning_past(ids_max: int, events: Events) -> Events:
    for number, (event, place) in enumerate(events):
        if number == ids_max:
            status(
                f"Warning: {place}: unless its `max_ids` is raised, the broker remembers only your "
                f"latest {ids_max:,} ids, so a repeat of this import may store its events again; "
                "import it in smaller parts."
            )
        yield event, place


def _flattened(events: Events) -> Events:
    for event, place in events:
        try:
            yield internal.flatten(event), place
        except InputError as error:
            raise InputError(f"{place}: {error}") from None


def _print_all(events: Events) -> None:
    try:
        for event, _ in events:
            print_json_lines([event])
    except InvalidFile as error:
        raise failure(f"{with_flag(error)}.") from None


def _publish_all(events: Events, publisher: Publisher) -> None:
    unconfirmed = _Unconfirmed(publisher)
    try:
        with publisher:
            for event, place in events:
                unconfirmed.add(place)
                publisher.publish(event)
    except InvalidFile as error:
        raise failure(f"{with_flag(error)}. {_stored(publisher)}.") from None
    except (InputError, OSError) as error:
        raise failure(f"{error}. {_stored(publisher)}.") from None
    except PubSubError as error:
        raise failure(_explain(error, publisher, unconfirmed.places())) from None
    except KeyboardInterrupt:
        unknown = len(unconfirmed.places())
        doubt = f", and the next {unknown:,} may have been" if unknown else ""
        raise failure(f"interrupted. {_stored(publisher)}{doubt}.") from None


def _explain(error: PubSubError, publisher: Publisher, unconfirmed: list[Place]) -> str:
    """Restate the failure of a request in terms of the input."""
    problem = str(error)
    # The broker numbers events within one request, which starts at the first unconfirmed event.
    found = _EVENT_FIELD.match(error.field or "") if isinstance(error, RefusedError) else None
    if found and 0 < int(found[1]) <= len(unconfirmed):
        problem = problem.replace(found[0], str(unconfirmed[int(found[1]) - 1]), 1)
    outcome = _stored(publisher)
    if error.stored and unconfirmed:
        outcome += f" (all before {unconfirmed[0]})"
    if error.in_doubt:
        outcome += f", and the next {error.in_doubt:,} may have been"
    return f"{problem}. {outcome}."


def _stored(publisher: Publisher) -> str:
    count = publisher.stored - publisher.skipped
    skipped = f" and {publisher.skipped:,} skipped" if publisher.skipped else ""
    return f"{counted(count, 'event')} {'was' if count == 1 else 'were'} stored{skipped}"
