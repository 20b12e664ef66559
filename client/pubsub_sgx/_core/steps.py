"""The I/O steps that the core asks for, their outcomes, and the loops that run them.

An operation is a generator. It yields a step, an I/O layer carries that out and sends back the
outcome, and so on until the operation returns. A network fault comes back as a value: the
libraries' own exceptions hold the request, with its token and body, so none may be chained.
"""

from collections.abc import Awaitable, Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from pubsub_sgx._errors import PubSubError

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Request:
    """Make an HTTP request. Outcome: `Answer` or `Failure`."""

    method: str
    target: str
    body: bytes | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    work_s: float = 0
    """How long the broker may work on it. This is added to the client's timeout."""


@dataclass(frozen=True, slots=True)
class Connect:
    """Open the websocket. Outcome: None, the `Answer` that refused it, or `Failure`."""

    target: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, slots=True)
class FetchToken:
    """Call the token function, unless another thread or task has replaced this token already.

    Outcome: None, or an `InputError` that says how the function failed.
    """

    replacing: str | None = field(repr=False)


@dataclass(frozen=True, slots=True)
class Receive:
    """Wait for a frame. Outcome: its bytes, None if the time ran out, `Closed` or `Failure`."""

    timeout_s: float


@dataclass(frozen=True, slots=True)
class Send:
    """Send a text frame. A failure shows at the next `Receive` or `HangUp`."""

    text: bytes


@dataclass(frozen=True, slots=True)
class HangUp:
    """Send a close, and skip frames up to the broker's. Outcome: `Closed` or `Failure`."""


@dataclass(frozen=True, slots=True)
class Disconnect:
    """Close the websocket, if one is open."""


@dataclass(frozen=True, slots=True)
class Sleep:
    duration_s: float


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    body: bytes = field(repr=False)
    retry_after: str | None = None


@dataclass(frozen=True, slots=True)
class Closed:
    """The broker closed the websocket."""

    code: int
    reason: str


@dataclass(frozen=True, slots=True)
class Failure:
    """The network or TLS failed."""

    reason: str
    sent: bool = True
    """Whether the broker may have got the request."""
    permanent: bool = False
    code: str | None = None
    error: PubSubError | None = None
    """If set, this is raised at once, with no retry."""


Step = Request | Connect | FetchToken | Receive | Send | HangUp | Disconnect | Sleep
Steps = Generator[Step, Any, T]
Clock = Callable[[], float]


def run(steps: Steps[T], perform: Callable[[Step], object]) -> T:
    outcome = None
    while True:
        try:
            step = steps.send(outcome)
        except StopIteration as finished:
            return cast(T, finished.value)
        outcome = perform(step)


async def run_async(steps: Steps[T], perform: Callable[[Step], Awaitable[object]]) -> T:
    outcome = None
    while True:
        try:
            step = steps.send(outcome)
        except StopIteration as finished:
            return cast(T, finished.value)
        outcome = await perform(step)
