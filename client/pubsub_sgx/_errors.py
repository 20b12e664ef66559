"""What the client raises. No exception holds a token, an event or a filter."""


class PubSubError(Exception):
    """The base of the client's errors.

    When publishing fails, the first `stored` events are in the log, the next `in_doubt` may be
    (all of them or none), and the rest are not. `stored` includes those that `id` skipped.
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

    status: int
    code: str
    detail: str
    field: str | None

    def __init__(self, status: int, code: str, detail: str, field: str | None = None) -> None:
        super().__init__(status, code, detail, field)
        self.status = status
        self.code = code
        self.detail = detail
        self.field = field

    def __str__(self) -> str:
        return self.detail


class UnavailableError(PubSubError):
    """No trusted broker gave a usable answer in the time allowed.

    If the broker kept asking for a retry, `code` says why, such as `over_rate` or `log_full`. It is
    `outcome_unknown` for a conditional write that may have been made, and then overwritten, and
    for an erasure that may have been made.
    """

    code: str | None

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class AttestationError(PubSubError):
    """The broker is not the enclave that was expected, so nothing was sent to it.

    Programs read `code`, such as `native` or `wrong_measurement`.
    """

    code: str
    detail: str

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return f"attestation failed: {self.detail}"


class GapError(PubSubError):
    """The stream skips events, up to `cursor`. It stays open: read it again to go on from there.

    `reason` is "retention" if they left the log unread, or "unmatchable" for one event that
    crashed every matcher that tried it. A query's results raise it too, with an empty `cursor`.
    """

    cursor: str
    reason: str

    def __init__(self, cursor: str, reason: str = "retention") -> None:
        super().__init__(cursor, reason)
        self.cursor = cursor
        self.reason = reason

    def __str__(self) -> str:
        if not self.cursor and self.reason == "unmatchable":
            return "the broker could not match an event for the query, and skipped it"
        if not self.cursor:
            return "some events that the query asks for have left the broker's log"
        if self.reason == "retention":
            return f"events before cursor {self.cursor} left the broker's log before they were read"
        if self.reason == "unmatchable":
            return f"the broker could not match the event at cursor {self.cursor}, and skipped it"
        return f"the broker skipped events before cursor {self.cursor} ({self.reason})"
