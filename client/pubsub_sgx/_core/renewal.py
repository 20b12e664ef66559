"""When to ask the caller's function for a new token, and when to stop asking."""

from dataclasses import replace
from http import HTTPStatus
from typing import TypeGuard

from pubsub_sgx._core.retry import refusal
from pubsub_sgx._core.steps import Answer, Clock, Connect, Failure, FetchToken, Request, Steps
from pubsub_sgx._errors import InputError

Outcome = Answer | Failure | None

TOKEN_LATE = "token_late"


class Renewal:
    """A token is used until the broker answers 401. The request is then repeated with a new one.

    The broker alone decides when a token has ended, so no clocks need agree and tokens stay opaque.
    A 401 means that nothing was done, so any request may be repeated after it.

    A new token may be late: the function's cache may go by a slower clock, a file may be half
    written, or the issuer may be away. For `retry_for_s`, that is reported as a transient
    `Failure`, which callers retry as they do an outage. After that it is final, even for a stream
    that would reconnect for ever. Any other refusal of a new token, such as a block, is final at
    once.
    """

    def __init__(self, retry_for_s: float, clock: Clock) -> None:
        self._patience_s = retry_for_s
        self._clock = clock
        self._late_since_s: float | None = None
        self.authorization: str | None = None
        """The value of the Authorization header. The I/O layer sets it for a `FetchToken` step."""

    def send(self, step: Request | Connect) -> Steps[Outcome]:
        """Gives the step's outcome, having sent it at most twice."""
        outcome: Outcome = None
        if (used := self.authorization) is not None:
            outcome = yield _authorized(step, used)
            if not _is_unauthorized(outcome):
                return self._check_expiry(outcome)
        error: InputError | None = yield FetchToken(replacing=used)
        if error is not None:
            # A function that has never given a token is more likely wrong than late.
            is_late = used is not None and self._may_wait()
            return _late(str(error)) if is_late else Failure(str(error), sent=False, error=error)
        if self.authorization is not None and self.authorization != used:
            outcome = yield _authorized(step, self.authorization)
        return self._check_expiry(outcome)

    def _check_expiry(self, outcome: Outcome) -> Outcome:
        if _is_unauthorized(outcome):
            if refusal(outcome).code == "credential_expired" and self._may_wait():
                return _late("the token has expired, and there is no new one yet")
        elif not isinstance(outcome, Failure):
            self._late_since_s = None
        return outcome

    def _may_wait(self) -> bool:
        now_s = self._clock()
        if self._late_since_s is None:
            self._late_since_s = now_s
        return now_s - self._late_since_s < self._patience_s


def _late(reason: str) -> Failure:
    return Failure(reason, sent=False, code=TOKEN_LATE)


def _authorized(step: Request | Connect, authorization: str) -> Request | Connect:
    return replace(step, headers={**step.headers, "Authorization": authorization})


def _is_unauthorized(outcome: Outcome) -> TypeGuard[Answer]:
    return isinstance(outcome, Answer) and outcome.status == HTTPStatus.UNAUTHORIZED
