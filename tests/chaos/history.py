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
    # Of its last event, once acknowledged. An answer that skips all by `?id=` does not give it.
    position: int | None = None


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
    written_after_s: float = -inf  # Only a webhook's receiver knows such a time.


class Shard(NamedTuple):
    index: int
    count: int
    by: str


class Throttle(NamedTuple):
    every_s: int
    by: str


class Stream(NamedTuple):
    """What a reader asks for."""

    identity: Identity
    subscription: str | None = None
    consumer: str | None = None
    shard: Shard | None = None
    delay_s: float = 0
    throttle: Throttle | None = None

    @property
    def by(self):
        return next((each.by for each in (self.shard, self.throttle) if each), None)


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


class MqttMessage(NamedTuple):
    topic: str
    data: dict
    packet_id: int
    is_duplicate: bool
    received_s: float
    size: int


@dataclass
class MqttConnection:
    proxy: str
    opened_s: float
    messages: list[MqttMessage] = field(default_factory=list)
    acked_count: int = 0  # The reader has sent a PUBACK for so many of the first.


@dataclass
class MqttSession:
    """A persistent one. Its topic filters ask for just what `stream` would get."""

    reader: str
    stream: Stream
    client_id: str
    asked_s: float  # Its SUBSCRIBE,
    subscribed_s: float  # its SUBACK,
    lost_s: float = inf  # and the CONNACK that did not have it present.
    connections: list[MqttConnection] = field(default_factory=list)


class Query(NamedTuple):
    """A `latest` if it has a `by`, and otherwise a `search`."""

    identity: Identity
    filter: tuple[dict, ...] = ()
    limit: int = 100
    delay_s: float = 0
    by: str | None = None
    having: tuple[dict, ...] = ()
    from_ns: int | None = None
    until_ns: int | None = None
    is_newest_first: bool = False

    @property
    def kind(self):
        return "latest" if self.by else "search"

    def covers(self, time_ns):
        has_begun = self.from_ns is None or self.from_ns <= time_ns
        return has_begun and (self.until_ns is None or time_ns < self.until_ns)


@dataclass
class Page:
    """One answer to a query."""

    query: Query
    proxy: str
    sent_s: float
    answered_s: float
    items: tuple[Delivery, ...]
    has_next: bool = False
    has_gap: bool = False
    as_of: int | None = None  # The cursor of `latest`.
    previous: Page | None = None  # The page whose `next` it was asked for with.

    @property
    def after(self):
        return self.previous.items[-1].position if self.previous and self.previous.items else None

    def __str__(self):
        who = self.query.identity.owner.id
        return f"a page of {self.query.kind} for {who} (on {self.proxy} at {self.sent_s:.3f} s)"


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


@dataclass(repr=False)  # As it ends, `asyncio.run` takes the repr of its result, which is huge.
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
    mqtt_sessions: list[MqttSession] = field(default_factory=list)
    pages: list[Page] = field(default_factory=list)
    stored_acks: list[StoredAck] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    clock_steps: list[ClockStep] = field(default_factory=list)
    # What is wrong on its face: an answer that the contract rules out, a crash, no progress.
    incidents: list[Violation] = field(default_factory=list)
    recoveries_s: list[float] = field(default_factory=list)
    scrapes: int = 0  # of /metrics, that were answered
    index_changes: int = 0  # that were answered
    unanswered_mqtt_sends: int = 0  # The MQTT publisher left without reading their answers.

    def deliveries(self):
        """Each event that a client got, with the connection or page that had it."""
        for connection in self.connections:
            yield from ((connection, got) for each in connection.frames for got in each.deliveries)
        for page in self.pages:
            yield from ((page, got) for got in page.items)
