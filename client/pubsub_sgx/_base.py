"""Base classes of the blocking and the asyncio client and stream: the parts that do no I/O."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, TypeVar

from pubsub_sgx import _network
from pubsub_sgx._attestation.expectations import Attestation, CasAttestation
from pubsub_sgx._core import flat
from pubsub_sgx._core.api import Groups, events_target
from pubsub_sgx._core.batch import Outbox
from pubsub_sgx._core.feed import SILENCE_S, Feed, Source
from pubsub_sgx._network import Certificate, FilePath, Network
from pubsub_sgx._tokens import TokenFunction

StreamT = TypeVar("StreamT")
PublisherT = TypeVar("PublisherT")


class BaseClient(ABC, Generic[StreamT, PublisherT]):
    def __init__(
        self,
        url: str,
        *,
        ca: FilePath | None = None,
        cert: Certificate | None = None,
        token: str | TokenFunction | None = None,
        timeout_s: float = _network.TIMEOUT_S,
        retry_for_s: float = _network.RETRY_FOR_S,
        batch_bytes: int = _network.BATCH_BYTES,
        attest: Attestation | CasAttestation | None = None,
    ) -> None:
        self._network = Network(url, ca, cert, token, timeout_s, retry_for_s, batch_bytes, attest)
        self._api = self._network.api
        self._open()

    def publisher(
        self, *, to: Groups = None, linger_s: float = _network.LINGER_S, flatten: bool = False
    ) -> PublisherT:
        """A batching publisher: it sends a request when that is full, or `linger_s` old."""
        outbox = Outbox(self._api.batch_bytes, linger_s)
        return self._publisher(outbox, events_target(to), flat.encoder(flatten))

    def stream(
        self,
        subscription: str | None = None,
        *,
        after: str | None = None,
        consumer: str | None = None,
        shard: tuple[int, int] | None = None,
        by: str | None = None,
        delay_s: float = 0,
        reconnect_for_s: float = math.inf,
        silence_s: float = SILENCE_S,
    ) -> StreamT:
        """The events of one subscription, or of all the caller's.

        `after` is a cursor or "now"; without it, each subscription yields from its own start. A
        connection that is lost, or silent for `silence_s`, is made again for `reconnect_for_s`.

        The broker keeps the position of a `consumer`, which `Stream.ack` moves, and serves one of
        its streams at a time. `shard=(I, N)` keeps the Ith of N parts, split by the path `by`.

        With `delay_s`, each event comes once it is that old, and "now" is that long ago. A policy
        that has a delay counts only for a stream that asks for at least as much.
        """
        source = Source(subscription, after, consumer, shard, by, delay_s)
        renews = self._network.renews_token
        return self._stream(
            Feed(self._api, source, reconnect_for_s, silence_s, renews_token=renews)
        )

    @abstractmethod
    def _open(self) -> None:
        """Make the pool of HTTP connections."""

    @abstractmethod
    def _publisher(
        self, outbox: Outbox, target: str, encode: Callable[[object], bytes]
    ) -> PublisherT: ...

    @abstractmethod
    def _stream(self, feed: Feed) -> StreamT: ...


class BaseStream:
    def __init__(self, feed: Feed, network: Network) -> None:
        self._feed = feed
        self._network = network

    @property
    def standby(self) -> bool:
        """Whether another stream of this consumer is being served. A read waits until that ends."""
        return self._feed.standby

    @property
    def cursor(self) -> str | None:
        """The position after the last event returned so far. Pass it as `after` to resume."""
        return self._feed.cursor
