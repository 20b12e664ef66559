"""What the client raises. No exception holds a token, an event or a filter."""


class PubSubError(Exception):
    """The base of the client's errors.

    When publishing fails, the first `stored` events are in the log, the next `in_doubt` may be
    (all of them or none), and the rest are not.
    """

    stored: int = 0
    in_doubt: int = 0


class InputError(PubSubError, ValueError):
    """The client cannot use or send what it was given."""


class RefusedError(PubSubError):
    """The broker refused a request or ended a stream, and trying again would not help.

    `status` is an HTTP status or a websocket close code. Programs read `code` and `field`;
    people read `detail`.
    """

    def __init__(self, status: int, code: str, detail: str, field: str | None = None) -> None:
        super().__init__(status, code, detail, field)
        self.status = status
        self.code = code
        self.detail = detail
        self.field = field

    def __str__(self) -> str:
        return self.detail


class UnavailableError(PubSubError):
    """No trusted broker gave a usable answer in the time allowed."""


class GapError(PubSubError):
    """Retention dropped events before `cursor` that the stream had not read.

    The stream stays open: read it again to go on from there.
    """

    def __init__(self, cursor: str) -> None:
        super().__init__(cursor)
        self.cursor = cursor

    def __str__(self) -> str:
        return f"events before cursor {self.cursor} left the broker's log before they were read"
