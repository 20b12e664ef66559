"""The error that the readers raise, and the callback that gets their warnings."""

from collections.abc import Callable

from pubsub_schemas.errors import Invalid


class InvalidFile(Invalid):
    """A fault in a file, or a warning about it.

    `option` is the field of `Options` that could fix it. The command shows it as a flag.
    """

    code = "invalid_file"

    def __init__(self, place: str, problem: str, fix: str, option: str | None = None) -> None:
        super().__init__(place, problem, fix)
        self.option = option


# Called with a warning: something was read, but perhaps not as the file's author meant it.
Warn = Callable[[InvalidFile], None]
