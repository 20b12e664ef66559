"""All the clients of a run together."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from itertools import product

from chaos import workload
from chaos.editor import Editor, keep_erasing
from chaos.inquirer import Inquirer, keep_indexing
from chaos.mqtt_publisher import MqttPublisher
from chaos.mqtt_reader import MqttReader
from chaos.publisher import IdPublisher, Publisher
from chaos.reader import Reader
from chaos.receiver import Receiver
from chaos.scraper import scrape

_EVERYTHING = {"filter": [], "start": "earliest"}


class Load:
    def __init__(self, harness, tasks, throttles_witness):
        self._harness, self._tasks = harness, tasks
        self._publishers = [
            (IdPublisher if identity == workload.VAN else Publisher)(harness, identity)
            for identity in workload.PUBLISHERS
        ]
        self._broadcaster = Publisher(harness, workload.BROADCASTER)
        readers = workload.READERS | (workload.THROTTLED_WITNESS if throttles_witness else {})
        self._readers = [Reader(harness, name, *spec) for name, spec in readers.items()]
        self._readers += [MqttReader(harness, n, *spec) for n, spec in workload.SESSIONS.items()]
        self._readers += [Receiver(harness, *each) for each in workload.WEBHOOKS.items()]
        self._writing, self._reading = [], []

    async def start(self, edit_pause_s, backlog_requests):
        """Each policy, partner and subscription changes about every `edit_pause_s`."""
        harness, editors = self._harness, []
        for identity in (workload.WITNESS, workload.ARCHIVE, workload.PORT):
            await Editor.of_subscription(harness, identity, workload.LASTING).change(_EVERYTHING)
        for identity in workload.SUBSCRIBERS:
            names = workload.LASTING, "a", "b"
            editors += [Editor.of_subscription(harness, identity, name) for name in names]
        tracker = workload.TRACKER, workload.LASTING, workload.tracking
        editors.append(Editor.of_subscription(harness, *tracker))
        for identity in workload.OWNERS:
            witness = {"group": f"user:{workload.WITNESS.owner.id}", "since": None}
            await Editor.of_policy(harness, identity, "witness").change(witness)
            editors += [Editor.of_policy(harness, identity, name) for name in ("p", "q", "r")]
            editors.append(Editor.of_policy(harness, identity, "archive", workload.archive_policy))
            editors.append(Editor.of_policy(harness, identity, "contract", workload.contract, 0.1))
        editors += [Editor.of_partner(harness, *each) for each in workload.PARTNERS]
        await asyncio.gather(*(editor.put_any() for editor in editors))
        for i in range(backlog_requests):
            await self._publishers[i % len(self._publishers)].publish(
                workload.LARGE_COUNT, large=True
            )
        writers = [e.run(edit_pause_s) for e in editors] + [p.run() for p in self._publishers]
        writers += [keep_erasing(harness, each, 2 * edit_pause_s) for each in workload.OWNERS]
        writers.append(MqttPublisher(harness).run())
        # Every proxy reads the whole log for each new index, so these change less often.
        for identity, (name, paths) in product(workload.OWNERS, workload.INDEXES.items()):
            writers.append(keep_indexing(harness, identity, name, paths, 10 * edit_pause_s))
        # Inquirers and scrapers count as writers, so that they stop at the same time.
        writers += [Inquirer(harness, *each).run() for each in workload.INQUIRERS.items()]
        writers += [scrape(harness, proxy) for proxy in harness.proxies]
        self._writing = [self._tasks.create_task(writer) for writer in writers]
        self._reading = [self._tasks.create_task(reader.run()) for reader in self._readers]

    async def catch_up(self, timeout_s):
        """With no fault in force, every publisher must get an answer and every stream the head."""
        began_s = self._harness.now()
        await self._wait(timeout_s, lambda: self._unanswered_since(began_s))
        await self._wait_for_readers(timeout_s)

    async def finish(self, timeout_s):
        self._harness.ending.set()
        await self._wait(timeout_s, lambda: ["a writer" for t in self._writing if not t.done()])
        await self._wait_for_readers(timeout_s)

    def cancel(self):
        for task in self._writing + self._reading:
            task.cancel()

    async def _wait_for_readers(self, timeout_s):
        head = max(request.position or 0 for request in self._harness.history.requests)
        self._hurry(True)
        await self._wait(timeout_s, lambda: self._behind(head))
        self._hurry(False)

    async def _wait(self, timeout_s, laggards):
        began_s = self._harness.now()
        try:
            async with asyncio.timeout(timeout_s):
                while laggards():
                    # Whatever its filters, a stream soon gets one of these, and so shows its place.
                    await self._broadcaster.publish(12, to=("*",))
                    await asyncio.sleep(self._harness.paced(0.1))
        except TimeoutError:
            self._harness.report("stuck", f"{laggards()} did not recover in {timeout_s} s")
        self._harness.history.recoveries_s.append(self._harness.now() - began_s)

    def _hurry(self, hurries):
        for reader in self._readers:
            reader.hurries = hurries

    def _behind(self, head):
        """A standby has done its part if the active stream has."""
        by_stream, steps = defaultdict(list), self._harness.history.clock_steps
        # After a large step of a clock, a delay or a throttle's window may rightly last minutes.
        clocks_agree = all(abs(step.offset_s) <= 1 for step in steps)
        for reader in self._readers:
            if clocks_agree or not (reader.stream.delay_s or reader.stream.throttle):
                by_stream[reader.stream if reader.stream.consumer else reader].append(reader)
        return [rs[0].name for rs in by_stream.values() if all(r.reached < head for r in rs)]

    def _unanswered_since(self, time_s):
        requests = self._harness.history.requests
        served = {each.sender for each in requests if each.position and each.answered_s > time_s}
        return [each.owner.id for each in workload.PUBLISHERS if each.owner not in served]
