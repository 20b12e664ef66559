"""Where a command reads its input."""

import sys
from typing import IO, Any

import click

from pubsub_cli.output import failure


class InputFile(click.File):
    """A file of bytes, or `-` for standard input."""

    def __init__(self) -> None:
        super().__init__("rb")

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> IO[Any]:
        return standard_input() if value == "-" else super().convert(value, param, ctx)


def standard_input() -> IO[bytes]:
    if sys.stdin is None:
        raise failure("standard input is closed; name a file, or pipe the JSON in")
    return sys.stdin.buffer
