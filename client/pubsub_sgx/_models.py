"""The types of the client's arguments and results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NotRequired, TypedDict

Document = Mapping[str, Any]
Filter = Sequence[Document]
Start = Literal["now", "earliest"]
Order = Literal["oldest", "newest"]
Time = str | datetime


@dataclass(slots=True)
class Event:
    """One delivered event."""

    cursor: str
    """Its id, which is also the position from which to resume after it."""
    subscriptions: list[str]
    """The ids of the stream's subscriptions that it matched. A query's events have none."""
    publisher: str
    """The publishing org."""
    time: str
    """When it entered the log, in RFC 3339."""
    data: dict[str, Any]
    """The fields that the subscriber may see."""
    sender: str | None = None
    """The name that published it, given only inside the publishing org."""
    topic: str | None = None
    """Its topic, if it has one that the subscriber may see."""


@dataclass(frozen=True, slots=True)
class Receipt:
    """The broker's confirmation that events are on disk."""

    accepted: int
    cursor: str | None
    """The position after the last of them, or None if there were none."""
    skipped: int = 0
    """With `id`, how many events the broker had already. `accepted` leaves them out."""


class IdWindow(TypedDict):
    """How many ids of one identity the broker remembers, and at most how many it will."""

    name: str
    ids: int


class DocumentWarning(TypedDict):
    """A part of a filter or policy that the broker accepted, but that is probably a mistake."""

    code: str
    field: str
    detail: str


class Subscription(TypedDict):
    """A subscription, as the HTTP API writes it."""

    id: str
    filter: list[dict[str, Any]]
    ttl_s: float | None
    stream: str
    etag: NotRequired[str]
    warnings: NotRequired[list[DocumentWarning]]


class Policy(TypedDict):
    """A policy, as the HTTP API writes it."""

    id: str
    group: str
    filter: list[dict[str, Any]]
    fields: NotRequired[list[str | dict[str, Any]]]
    since: str | None
    until: str | None
    expires: NotRequired[str | None]
    delay_s: NotRequired[float | None]
    description: NotRequired[str | None]
    etag: NotRequired[str]
    warnings: NotRequired[list[DocumentWarning]]


class Partner(TypedDict):
    """An entry in the org's register of partners, as the HTTP API writes it."""

    org: str
    tags: list[str]
    values: dict[str, list[Any]]
    suspended: bool
    etag: NotRequired[str]


class Index(TypedDict):
    """An index of the org's events. `ready` is as of the proxy that answered."""

    name: str
    path: str
    ready: bool
    etag: NotRequired[str]
    warnings: NotRequired[list[DocumentWarning]]


class Webhook(TypedDict):
    """A webhook, and how far it has got. Only the answer to a put has its `secret`."""

    id: str
    url: str
    subscription: str | None
    ca: str | None
    every_s: int | None
    by: str | None
    delay_s: float
    state: Literal["active", "retrying", "stopped"]
    cursor: str | None
    lag_s: float | None
    expires: str
    last_error: str | None
    secret: NotRequired[str]
    etag: NotRequired[str]
    warnings: NotRequired[list[DocumentWarning]]


class GrantedField(TypedDict):
    """A path that a grant puts in view, and the form in which its values are shown."""

    path: str
    kind: Literal["whole", "where", "round", "pseudonym"]
    round: NotRequired[int]


class Grant(TypedDict):
    """What a publisher tells its audience about a policy. `fields` is None if it shows all."""

    publisher: str
    description: str
    since: str | None
    until: str | None
    expires: str | None
    delay_s: float | None
    fields: list[GrantedField] | None


class Erasure(TypedDict):
    """The broker's confirmation of an erasure. It does not say how many events matched."""

    id: str
    time: str
    by: str
    warnings: NotRequired[list[DocumentWarning]]
