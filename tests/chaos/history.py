"""What the clients of a run sent and saw: the checker's whole input.

Times that end in `_s` are from the run's own monotonic clock. A position is a cursor, deciphered.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from pubsub_schemas.identity import Identity, Owner


class Violation(NamedTuple):
    kind: str
    detail: str


@dataclass
class Request:
    """One publication, however often it was tried. Each event has an `id` of its own."""

    sender: Owner
    events: list[dict]
    sent_s: float
    to: tuple[str, ...] = ()
    size: int = 0
    answered_s: float = inf
    position: int | None = None  # of its last event, once acknowledged


@dataclass
class Version:
    """One erasure, or change of a policy, partner or subscription. It fell between its times."""

    document: dict | None  # None for a delete.
    proxy: str
    sent_s: float
    answered_s: float = inf
    since: str | None = None  # What the broker chose, for a policy that gave none.
    was_repeated: bool = False  # An earlier try got no answer.


class Delivery(NamedTuple):
    position: int
    cursor: str
    subscriptions: tuple[str, ...]
    publisher: str
    sender: str | None
    time_ns: int
    data: dict


class Frame(NamedTuple):
    kind: str  # ready, events, position, or gap:REASON
    position: int
    received_s: float
    size: int = 0
    deliveries: tuple[Delivery, ...] = ()


class Shard(NamedTuple):
    index: int
    count: int
    by: str


class Stream(NamedTuple):
    """What a reader asks for."""

    identity: Identity
    subscription: str | None = None
    consumer: str | None = None
    shard: Shard | None = None
    delay_s: float = 0


@dataclass
class Connection:
    """One websocket. `frames` are those that the reader handled, from `ready` on."""

    reader: str
    stream: Stream
    proxy: str
    after: int | None
    opened_s: float
    frames: list[Frame] = field(default_factory=list)
    acks: list[tuple[float, int]] = field(default_factory=list)  # The time and position of each.

    def __str__(self):
        return f"{self.reader} (on {self.proxy} from {self.opened_s:.3f} s)"


class StoredAck(NamedTuple):
    """What the broker gave as a consumer's position, when asked."""

    stream: Stream
    position: int
    answered_s: float


@dataclass
class Fault:
    kind: str
    target: str
    began_s: float
    ended_s: float = inf


class ClockStep(NamedTuple):
    proxy: str
    at_s: float
    offset_s: float  # From the true time, until that proxy's next step.


@dataclass
class History:
    began_ns: int = 0  # The true time at 0 s.
    pseudonym_keys: dict[str, bytes] = field(default_factory=dict)  # by publishing org
    retention_bytes: int | None = None  # None: too large for the run to reach.
    requests: list[Request] = field(default_factory=list)
    policies: dict[tuple[str, str], list[Version]] = field(default_factory=dict)  # by org and id
    subscriptions: dict[tuple[Owner, str], list[Version]] = field(default_factory=dict)
    # By the register's org, and the partner's.
    partners: dict[tuple[str, str], list[Version]] = field(default_factory=dict)
    erasures: dict[str, list[Version]] = field(default_factory=dict)  # by org
    connections: list[Connection] = field(default_factory=list)
    stored_acks: list[StoredAck] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    clock_steps: list[ClockStep] = field(default_factory=list)
    # What is wrong on its face: an answer that the contract rules out, a crash, no progress.
    incidents: list[Violation] = field(default_factory=list)
    recoveries_s: list[float] = field(default_factory=list)
    scrapes: int = 0  # of /metrics, that were answered
