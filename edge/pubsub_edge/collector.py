"""The collector: it verifies each block, decrypts its results, and publishes them exactly once.

It commits as a worker does. The verifier's progress, the block and its results go into one
checkpoint, then the results are published, and only then does the gateway get its receipt.
"""

from __future__ import annotations

import base64
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pubsub_edge.dataplane.blocks import Block
from pubsub_edge.deployment import Deployment
from pubsub_edge.keys import Keys
from pubsub_edge.link import BLOCKS, Busy, listening
from pubsub_edge.receipts import Receipt
from pubsub_edge.trail import entry, missed_deadlines
from pubsub_edge.verifier import Fault, Progress, Verifier
from pubsub_pipelines.internal import Stamp, read_key
from pubsub_pipelines.internal.edge import Folder, Ledger, Route, Sender, outline_of, owner_for
from pubsub_sgx import Client

logger = logging.getLogger("pubsub_edge")

FORMAT = 1

_POLL_S = 0.2  # How soon it notices that it is to stop.
_RECORDS_BYTES_MAX = 2**17


class CollectorJob(NamedTuple):
    address: tuple[str, int]
    state: Path
    key_file: Path
    stop: threading.Event


def serve_collector(
    deployment: Deployment, client: Client, job: CollectorJob, started: Callable[[int], None]
) -> None:
    """Until `job.stop` is set. `started` gets the port."""
    plan, keys = deployment.plan, Keys(read_key(job.key_file, may_create=False))
    verifier, route = Verifier(deployment, keys), Route(plan.to, plan.topic)
    sender = Sender(
        client, Stamp(plan.name, None), owner_for(plan, client.whoami()), route, job.stop
    )
    sender.check_route()
    with Folder.locked(job.state, job.key_file) as folder:
        collector = _Collector(deployment, keys, verifier, folder, sender)
        size_max = verifier.results_bytes_max + _RECORDS_BYTES_MAX
        with listening(job.address, BLOCKS, size_max, collector.receive) as port:
            started(port)
            while not (job.stop.is_set() or collector.failure):
                time.sleep(_POLL_S)
        collector.turn.acquire()  # No commit may outlast the folder's lock.
        if collector.failure and not job.stop.is_set():
            raise collector.failure


class _Collector(Ledger):
    def __init__(
        self, deployment: Deployment, keys: Keys, verifier: Verifier, folder: Folder, sender: Sender
    ) -> None:
        super().__init__(folder, sender, outline_of(deployment.plan))
        self._deployment, self._keys, self._verifier = deployment, keys, verifier
        self._rejected_runs = 0  # The last run of which the trail has a rejected block.
        self.turn = threading.Lock()
        self.failure: Exception | None = None
        if saved := folder.load():
            deployment.check_state(folder.path, saved.get("subject", {}), FORMAT)
            verifier.progress = Progress(**saved["engine"]["verifier"])
            self._rejected_runs = saved["engine"]["rejected_runs"]
            self.restore(saved)
            self._flush(0)
        else:
            folder.extend_trail(0, b"")

    def receive(self, sealed: bytes) -> bytes:
        received_ns, block = time.time_ns(), self._verifier.open(sealed)
        if not self.turn.acquire(blocking=False):
            raise Busy("it is waiting for the broker")
        try:
            if self.failure is None:
                fault = self._take(block, sealed, received_ns)
                return Receipt(self._verifier.progress.delivered, fault).signed(self._keys, sealed)
        except Exception as error:
            self.failure = error  # Memory may be ahead of the checkpoint, so it must not go on.
        finally:
            self.turn.release()
        raise Busy("it is stopping")

    def _take(self, block: Block, sealed: bytes, received_ns: int) -> str:
        """The fault in the block, if it has one."""
        progress = self._verifier.progress
        if block.hash.hex() == progress.last_hash:
            return ""  # The gateway missed its receipt.
        try:
            verified = self._verifier.take(block, received_ns)
        except Fault as fault:
            logger.error("rejected %s", fault)
            # Anyone can send an old block again, so only a new one is evidence against the gateway.
            is_new = (block.runs, block.number) >= (progress.runs, progress.blocks)
            if is_new and block.runs > self._rejected_runs:
                self._rejected_runs = block.runs
                self._commit(sealed, received_ns)
            return str(fault)
        for finding in verified.findings:
            logger.warning("%s", finding)
        times_ms = Counter(verified.delays_ms), Counter(verified.waits_ms)
        for missed in missed_deadlines(*times_ms, self._deployment.plan.deadline_ns):
            logger.warning("%s", missed)
        self.progress.outbox += map(self._stamp.on, verified.results)
        self._commit(sealed, received_ns)
        return ""

    def _commit(self, sealed: bytes, received_ns: int) -> None:
        self.progress.segments.append(base64.b64encode(entry(sealed, received_ns)).decode())
        state = {"verifier": vars(self._verifier.progress), "rejected_runs": self._rejected_runs}
        # With no count of results, the ledger adds no records of its own to the trail.
        self._save(self._deployment.stamp(FORMAT), state | {"counts": {}})
