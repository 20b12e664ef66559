"""The errors that users meet.

Programs read `code` and `field`; people read `detail`, which names the place and the fix. Errors
end up in logs, so none may quote an event, a filter or a credential.
"""

from __future__ import annotations

import traceback
from pathlib import PurePath


class BrokerError(Exception):
    """An error to report to a client. A subclass sets the HTTP status and the default code."""

    status = 500
    code = "internal_error"

    def __init__(
        self,
        problem: str,
        fix: str,
        *,
        field: str | None = None,
        code: str | None = None,
        retry_after_s: float = 1,
    ) -> None:
        self.retry_after_s = retry_after_s
        self.detail = f"{field}: {problem}; {fix}" if field else f"{problem}; {fix}"
        self.field = field
        if code is not None:
            self.code = code
        super().__init__(self.detail)


class Invalid(BrokerError):
    """Something at a known place in the input is wrong."""

    status = 400
    code = "invalid_request"

    def __init__(self, field: str, problem: str, fix: str) -> None:
        super().__init__(problem, fix, field=field)


class InvalidJson(Invalid):
    code = "invalid_json"


class InvalidEvent(Invalid):
    code = "invalid_event"


class InvalidFilter(Invalid):
    code = "invalid_filter"


class InvalidPolicy(Invalid):
    code = "invalid_policy"


class InvalidPartner(Invalid):
    code = "invalid_partner"


class InvalidCursor(Invalid):
    code = "invalid_cursor"


class InvalidSetting(Invalid):
    code = "invalid_setting"


class Unauthenticated(BrokerError):
    status = 401
    code = "unauthenticated"


class Forbidden(BrokerError):
    status = 403
    code = "forbidden"


class NotFound(BrokerError):
    status = 404
    code = "not_found"


class MethodNotAllowed(BrokerError):
    status = 405
    code = "method_not_allowed"


class Conflict(BrokerError):
    status = 409
    code = "conflict"


class ForeignCursor(Conflict):
    code = "foreign_cursor"


class PreconditionFailed(BrokerError):
    status = 412
    code = "precondition_failed"


class TooLarge(BrokerError):
    status = 413
    code = "too_large"


class QueryTooCostly(TooLarge):
    code = "query_too_costly"


class KeyReused(BrokerError):
    status = 422
    code = "idempotency_key_reused"


class OverQuota(BrokerError):
    status = 429
    code = "over_quota"


class Unavailable(BrokerError):
    status = 503
    code = "unavailable"


def describe_bug(error: BaseException) -> str:
    """Returns an unexpected error's type and stack, but not its text, which could quote data."""
    frames = reversed(traceback.extract_tb(error.__traceback__)[-6:])
    places = (f"{PurePath(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__} at {' < '.join(places)}"
