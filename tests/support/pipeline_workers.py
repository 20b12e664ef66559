"""An org that runs pipeline workers against a real broker."""

import itertools
import math
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest import mock

from pubsub_pipelines._audit.verify import verify
from pubsub_pipelines._worker import worker
from pubsub_pipelines._worker.status import Status
from pubsub_pipelines.internal import Signer, read_key, signing_key
from pubsub_sgx import Client
from support.broker import COMMAND, WAIT_S, wait_until
from support.cases import rule
from support.pipelines import plan_of

NUMBERS = itertools.count()


class Org:
    """A gateway, and a worker that may read it. Each test has an org of its own."""

    def __init__(self, broker, path):
        self.broker, self.name, self.state = broker, f"org{next(NUMBERS)}", path / "state"
        self.gateway = broker.caller("gateway", self.name)
        self.gateway.grant("all", group=f"org:{self.name}")
        self.cert = broker.issue("worker", self.name)

    def client(self, url=None, cert=None, **options):
        return Client(url or self.broker.url, ca=self.broker.ca, cert=cert or self.cert, **options)

    def listen(self):
        self.gateway.subscribe([rule("pipeline", "exists", True)], "out", start="earliest")
        return self.gateway.stream(subscription="out")

    def published(self):
        stream = self.listen()
        end = self.gateway.publish({"pipeline": "the end"})["cursor"]
        events = [each["data"] for each in stream.until(end)]
        stream.close()
        return [event for event in events if event["pipeline"] != "the end"]

    def results(self):
        return [e for e in self.published() if e.pop("pipeline") == "p"]

    def serve(self, pipeline, events=math.inf, **options):
        """Its input ends once it has read so many events, which saves waiting for it to be idle."""

        def idle(self, _quiet_s):
            if self._engine.counts["events"] >= events:
                self._committer.record(self._engine.finish(time.time_ns()))

        job = worker.Job(**{"state": self.state, "until_idle_s": 0} | options)
        with self.client() as client, mock.patch.object(worker._Worker, "_idle", idle):
            return worker.serve(plan_of(pipeline), client, job, self._started)

    def _started(self, key):
        self.key = key

    @contextmanager
    def serving(self, pipeline, state=None, cert=None, **options):
        """In a thread. What the worker raises is raised on leaving, or by the future."""
        stop, state = threading.Event(), state or self.state
        with self.client(cert=cert) as client, ThreadPoolExecutor(1) as pool:
            running = pool.submit(pipeline.serve, client, state, stop=stop, **options)
            try:
                yield running
            finally:
                stop.set()
            running.result(WAIT_S)

    def work(self, pipeline, state, **options):
        """Runs a worker until it has read all that is in the log, and stops it."""

        def stop_once_live(self, read=worker._Worker._read):
            read(self)
            if self._job is job and self._reader.is_live:
                job.stop.set()

        job = worker.Job(state, **options)
        with self.client() as client, mock.patch.object(worker._Worker, "_read", stop_once_live):
            return worker.serve(plan_of(pipeline), client, job, self._started).counts

    @property
    def reach(self):
        return ["--url", self.broker.url, "--ca", self.broker.ca]

    @contextmanager
    def command(self, *arguments, log=None):
        """`pubsub-sgx pipeline` as a process, which is killed on leaving."""
        credential = [] if "--token-file" in arguments else ["--cert", self.cert]
        command = [*COMMAND, "pipeline", *arguments, *self.reach, *credential]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    def verified(self, pipeline, state=None, *olds):
        state = state or self.state
        with ExitStack() as stack:
            trail, *earlier = (
                stack.enter_context((s / "audit").open("rb")) for s in (state, *olds)
            )
            key = audit_key(state)
            return verify(plan_of(pipeline), trail, self.published(), key, earlier=earlier)


def audit_key(state):
    return Signer(signing_key(read_key(state / "key", may_create=False))).public_key


def readings(count):
    rng = random.Random(1)
    times = (n - 50 * (n % 97 == 0) - rng.randrange(3) for n in range(count))
    return [{"t": t, "k": rng.randrange(5), "v": rng.random()} for t in times]


def await_status(state, **expected):
    wait_until(lambda: (now := Status.read(state)) and expected.items() <= vars(now).items())
