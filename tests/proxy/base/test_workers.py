"""Threads under the scheduler. Their clock moves only when the work says so."""

import asyncio
import threading
from itertools import groupby

import pytest

from pubsub_proxy.base import workers
from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.base.workers import WORKER_SLICE_S, Workers
from support.stores import asynchronous

STEPS_A_SLICE = 4


class Contended(FairScheduler):
    def is_contended(self):
        return True


class Rig:
    def __init__(self):
        self.clock, self.done = threading.local(), []

    def thread_time(self):
        return getattr(self.clock, "now_s", 0)

    def compute(self, org, count, worker):
        for _ in range(count):
            self.clock.now_s = self.thread_time() + 1.01 * WORKER_SLICE_S / STEPS_A_SLICE
            self.done.append(org)
            worker.spend(10_000)
        return count

    async def run(self, pool, org, count):
        async with pool.start(org, 0) as worker:
            return await asyncio.to_thread(worker.call, self.compute, org, count, worker)


@pytest.fixture
def rig(monkeypatch):
    made = Rig()
    monkeypatch.setattr(workers, "work_time_s", made.thread_time)
    return made


@asynchronous
async def test_a_worker_computes_only_in_slices_and_each_is_charged(rig):
    scheduler, charge = Contended(), []
    scheduler.charge = lambda org, spent_s: charge.append(spent_s) or rig.done.append(None)
    assert await rig.run(Workers(scheduler), "a", 40) == 40
    assert {len(list(run)) for org, run in groupby(rig.done) if org} == {STEPS_A_SLICE}
    assert sum(charge) == pytest.approx(10.1 * WORKER_SLICE_S + 11 * workers._HAND_OFF_S)


@asynchronous
async def test_an_org_gains_nothing_by_many_threads(rig):
    pool = Workers(Contended())
    many = [asyncio.create_task(rig.run(pool, "many", 400)) for _ in range(4)]
    await rig.run(pool, "one", 400)
    assert rig.done.count("many") < 800
    await asyncio.gather(*many)


@asynchronous
async def test_a_worker_that_waits_lets_its_orgs_others_compute(rig):
    pool, other_is_done = Workers(Contended()), asyncio.Event()

    async def waiting():
        async with pool.start("a", 0) as worker:
            await asyncio.to_thread(worker.call, worker.wait, other_is_done.wait())

    first = asyncio.create_task(waiting())
    await asyncio.sleep(0)
    await rig.run(pool, "a", 10)
    other_is_done.set()
    await first


@asynchronous
async def test_a_failed_or_cancelled_worker_gives_its_slice_back(rig):
    pool = Workers(Contended())
    with pytest.raises(ZeroDivisionError):
        await pool.run("a", 10**6, lambda _: 1 / 0)
    cancelled = asyncio.create_task(rig.run(pool, "a", 100))
    while not rig.done:  # noqa: ASYNC110 (nothing announces it)
        await asyncio.sleep(0)
    cancelled.cancel()
    while len(rig.done) < 100:  # noqa: ASYNC110
        await asyncio.sleep(0.001)
    assert await rig.run(pool, "a", 10) == 10


@asynchronous
async def test_an_org_that_is_alone_is_never_paused(rig):
    scheduler = FairScheduler()
    scheduler.turn = None
    assert await rig.run(Workers(scheduler), "a", 40) == 40
