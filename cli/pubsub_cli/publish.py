"""`pubsub-sgx publish`: events from a file or a pipe."""

import re
from collections import deque
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import click

from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.inputs import InputFile
from pubsub_cli.json_files import read_values
from pubsub_cli.output import counted, failure, status
from pubsub_schemas.errors import BrokerError, InvalidEvent
from pubsub_sgx import InputError, Publisher, PubSubError, RefusedError

_EVENT_FIELD = re.compile(r"(?:event|line) (\d+)(?:, column \d+)?")


class _Place(NamedTuple):
    line: int
    item: int | None = None

    def __str__(self) -> str:
        if self.item is None:
            return f"line {self.line}"
        return f"item {self.item} of the array at line {self.line}"


class _Progress:
    """Where in the input each event lies that the broker has not yet confirmed."""

    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._places: deque[_Place] = deque()
        self._forgotten = 0

    def add(self, place: _Place) -> None:
        self._forget_stored()
        self._places.append(place)

    def unconfirmed(self) -> list[_Place]:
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
@with_connection
def publish(connect: Connect, file: IO[bytes], to: tuple[str, ...]) -> None:
    """Publish the events in FILE, or on standard input.

    The input is a JSON object, an array of them, or NDJSON, and may be gzipped. Events are stored
    in order, up to the first fault.
    """
    if file.isatty():
        status("Type one JSON object a line; end with Ctrl-D.")
    with connect() as client:
        _publish_all(file, client.publisher(to=to or None))


def _publish_all(file: IO[bytes], publisher: Publisher) -> None:
    progress = _Progress(publisher)
    try:
        with publisher:
            for event, place in _events(file):
                progress.add(place)
                publisher.publish(event)
    except (BrokerError, InputError, OSError) as error:
        raise failure(f"{error}. {_stored(publisher.stored)}.") from None
    except PubSubError as error:
        raise failure(_explain(error, progress.unconfirmed())) from None
    except KeyboardInterrupt:
        unknown = len(progress.unconfirmed())
        doubt = f", and the next {unknown:,} may have been" if unknown else ""
        raise failure(f"interrupted. {_stored(publisher.stored)}{doubt}.") from None
    click.echo(f"Published {counted(publisher.stored, 'event')}.")


def _events(file: IO[bytes]) -> Iterator[tuple[dict[str, Any], _Place]]:
    for value, line in read_values(file):
        if isinstance(value, list):
            placed = [(event, _Place(line, item)) for item, event in enumerate(value, start=1)]
        else:
            placed = [(value, _Place(line))]
        for event, place in placed:
            if not isinstance(event, dict):
                raise InvalidEvent(str(place), "this is not an object", 'write {"key": value}')
        yield from placed


def _explain(error: PubSubError, unconfirmed: list[_Place]) -> str:
    """Restate the failure of a request in terms of the input."""
    problem = str(error)
    # The broker counts within one request, which starts at the first unconfirmed one.
    found = _EVENT_FIELD.match(error.field or "") if isinstance(error, RefusedError) else None
    if found and 0 < int(found[1]) <= len(unconfirmed):
        problem = problem.replace(found[0], str(unconfirmed[int(found[1]) - 1]), 1)
    outcome = _stored(error.stored)
    if error.stored and unconfirmed:
        outcome += f" (all before {unconfirmed[0]})"
    if error.in_doubt:
        outcome += f", and the next {error.in_doubt:,} may have been"
    return f"{problem}. {outcome}."


def _stored(count: int) -> str:
    return f"{counted(count, 'event')} {'was' if count == 1 else 'were'} stored"
