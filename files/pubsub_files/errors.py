"""What is wrong, or doubtful, in a file."""

from collections.abc import Callable

from pubsub_schemas.errors import Invalid


class InvalidFile(Invalid):
    """`option` is the field of `Options` that settles it, for the caller to name in its own way."""

    code = "invalid_file"

    def __init__(self, place: str, problem: str, fix: str, option: str | None = None) -> None:
        super().__init__(place, problem, fix)
        self.option = option


# Is told of what was read as written, but may not be what its author meant.
Warn = Callable[[InvalidFile], None]
