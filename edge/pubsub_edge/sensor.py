"""A sensor's side of a deployment: it seals readings, and hands them to the gateway."""

from __future__ import annotations

import base64
import os
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Self

from pubsub_edge.dataplane.sealing import BatchHeader
from pubsub_edge.deployment import Deployment
from pubsub_edge.keys import Keys
from pubsub_edge.link import BATCHES, Link
from pubsub_edge.sealer import Sealer
from pubsub_pipelines import PipelineError
from pubsub_pipelines.internal import read_key
from pubsub_pipelines.internal.edge import Batch, Folder
from pubsub_schemas.paths import Event
from pubsub_sgx.internal import codec

FORMAT = 1

_WAIT_SAVED_MS = 1000  # A shorter wait is saved only with the next readings.


class Sensor:
    """Each call saves what it was given in the `state` folder, and then waits for the gateway.

    So after a crash, the sensor sends the very same batches again. It is for one thread, and raises
    `pubsub_pipelines.PipelineError`, or OSError if it cannot save.
    """

    def __init__(
        self,
        deployment: str | os.PathLike[str],
        *,
        key_file: str | os.PathLike[str],
        gateway: str,
        state: str | os.PathLike[str],
    ) -> None:
        self._deployment = Deployment.load(Path(deployment))
        self._keys = Keys(read_key(Path(key_file), may_create=False))
        with ExitStack() as stack:
            self._link = stack.enter_context(closing(Link(gateway, BATCHES, "the gateway")))
            self._folder = stack.enter_context(Folder.locked(Path(state), Path(key_file)))
            self._load()
            self._flush()
            self._resources = stack.pop_all()
        self._quiet_since_ns = time.monotonic_ns()

    def _load(self) -> None:
        saved = self._folder.load()
        self._sealer = Sealer(self._deployment, self._keys)
        self._outbox: list[bytes] = []
        self._bookmark: str | None = None
        if saved:
            self._deployment.check_state(self._folder.path, saved, FORMAT)
            self._sealer.state, self._bookmark = saved["sealer"], saved["bookmark"]
            self._outbox = list(map(base64.b64decode, saved["outbox"]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def bookmark(self) -> str | None:
        """The last that `send` saved."""
        return self._bookmark

    @property
    def counts(self) -> Counter[str]:
        """Of all `readings` so far, and of those left out as `late` or `failed`."""
        return self._sealer.counts.copy()

    def send(self, readings: Iterable[Event], *, bookmark: str | None = None) -> None:
        """Takes all the readings or, if a value is neither an integer nor short text, none.

        `bookmark` is saved together with them, to say where to resume after a crash. While there
        are no readings, call it with none now and then, so that `time.idle` can close windows.
        """
        events = codec.decode(codec.encode(list(readings)))
        self._flush()
        if events:
            self._outbox = self._sealer.push(Batch.of_events(events), time.time_ns())
        else:
            quiet_ns = time.monotonic_ns() - self._quiet_since_ns
            self._outbox = self._sealer.wait(quiet_ns, time.time_ns())
        self._quiet_since_ns = time.monotonic_ns()
        if events or self._outbox or bookmark not in (None, self._bookmark):
            self._bookmark = self._bookmark if bookmark is None else bookmark
            self._commit()

    def end(self) -> None:
        """Ends this sensor's input for good, so that it no longer holds any window open."""
        self._flush()
        self._outbox = self._sealer.end(time.time_ns())
        self._commit()

    def close(self) -> None:
        self._resources.close()

    def _commit(self) -> None:
        self._save()
        self._flush()

    def _save(self) -> None:
        outbox = [base64.b64encode(batch).decode() for batch in self._outbox]
        saved = {"sealer": self._sealer.state, "bookmark": self._bookmark, "outbox": outbox}
        try:
            self._folder.save(self._deployment.stamp(FORMAT) | saved)
        except OSError:
            self._load()  # Otherwise readings that the caller gives again would count twice.
            raise

    def _flush(self) -> None:
        """The wait is reported, since later readings are sealed after it and would seem timely."""
        began_ns = time.monotonic_ns()
        try:
            while self._outbox:
                self._deliver()
        finally:
            waited_ms = (time.monotonic_ns() - began_ns) // 10**6
            self._sealer.waited_ms += waited_ms
            if waited_ms >= _WAIT_SAVED_MS:
                with suppress(OSError):  # An error would make the caller repeat saved readings.
                    self._save()

    def _deliver(self) -> None:
        """The gateway answers with the nonce of the last batch that it has of this sensor."""
        last = self._link.deliver(self._keys.signed(self._outbox[0], self._deployment.digest))
        nonces = [BatchHeader.read(batch).nonce for batch in self._outbox]
        if last not in nonces:
            problem = "its batches do not follow those that the gateway has"
            fix = "restore the latest state of both, or make a new deployment"
            raise PipelineError(str(self._folder.path), problem, fix)
        del self._outbox[: nonces.index(last) + 1]
