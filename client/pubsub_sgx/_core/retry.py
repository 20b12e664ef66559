"""The retry policy: which outcomes are transient, and how long to back off."""

import logging
import math
import random
from contextlib import suppress
from http import HTTPStatus

from pubsub_sgx._core import codec
from pubsub_sgx._core.steps import Answer, Failure
from pubsub_sgx._errors import RefusedError, UnavailableError

logger = logging.getLogger("pubsub_sgx")
logger.addHandler(logging.NullHandler())

# 502 and 504 come from a load balancer whose broker is restarting.
_TRANSIENT_STATUSES = frozenset({429, 502, 503, 504})
_NO_ROUTE = "there is no such route; check the path, which starts with /v1/"
_DELAY_FIRST_S = 0.05
_DELAY_MAX_S = 3.0


class Backoff:
    """Exponential backoff with jitter, which gives up `retry_for_s` after the first failure."""

    def __init__(self, url: str, retry_for_s: float) -> None:
        self._url = url
        self._patience_s = retry_for_s
        self._deadline_s: float | None = None
        self._delay_s = _DELAY_FIRST_S

    def pause_s(self, outcome: Answer | Failure, now_s: float) -> float:
        """Say how long to wait before the next try, or raise if there is to be none."""
        asked_s = 0.0
        if isinstance(outcome, Answer):
            refused = refusal(outcome)
            # `over_quota` is a 429, but it lasts until the caller deletes something.
            if outcome.status not in _TRANSIENT_STATUSES or refused.code == "over_quota":
                raise refused
            reason, asked_s = refused.detail, _seconds(outcome.retry_after)
            code: str | None = refused.code
        elif outcome.error is not None:
            raise outcome.error
        elif outcome.permanent:
            raise UnavailableError(f"{self._url}: {outcome.reason}")
        else:
            reason, code = outcome.reason, outcome.code

        first = self._deadline_s is None
        if self._deadline_s is None:
            self._deadline_s = now_s + self._patience_s
        left_s = self._deadline_s - now_s
        if left_s <= asked_s:
            raise UnavailableError(f"gave up on {self._url}: {reason}", code)
        logger.log(
            logging.WARNING if first else logging.DEBUG, "%s: %s; trying again", self._url, reason
        )
        return min(asked_s + self.next_delay_s(), left_s)

    def next_delay_s(self) -> float:
        # Without jitter, the clients of a restarted broker would all come back at once.
        delay_s = self._delay_s * random.uniform(0.5, 1.0)
        self._delay_s = min(self._delay_s * 2, _DELAY_MAX_S)
        return delay_s

    def reset_deadline(self, retry_for_s: float) -> None:
        """Count `retry_for_s` from the next failure. The delay stays as long as it has grown."""
        self._patience_s = retry_for_s
        self._deadline_s = None

    def reset_delay(self) -> None:
        self._delay_s = _DELAY_FIRST_S


def may_have_applied(outcome: Answer | Failure) -> bool:
    """Whether a request that did not succeed may have taken effect all the same."""
    if isinstance(outcome, Failure):
        return outcome.sent
    return outcome.status >= HTTPStatus.INTERNAL_SERVER_ERROR


def refusal(answer: Answer) -> RefusedError:
    with suppress(ValueError, KeyError, TypeError):
        problem = codec.decode(answer.body)
        detail = problem["detail"]
        # The client's paths are right, so the broker's advice to check the path would mislead.
        if detail == _NO_ROUTE:
            detail = "the broker has no such route; check the URL, or upgrade an older broker"
        return RefusedError(answer.status, problem["code"], detail, problem.get("field"))
    # A page from some other server may echo the request, so it is not quoted.
    detail = f"HTTP {answer.status} came from something that is not a broker; check the URL"
    return RefusedError(answer.status, "unexpected_answer", detail)


def _seconds(retry_after: str | None) -> float:
    """Read Retry-After. The broker writes seconds; anything else counts as no advice."""
    with suppress(ValueError):
        seconds = float(retry_after or 0)
        if 0 <= seconds < math.inf:
            return seconds
    return 0.0
