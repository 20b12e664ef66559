"""Fairness on the event loop, in counted steps: the clock moves only when a step says so."""

import asyncio
from functools import partial
from itertools import groupby

from pubsub_proxy.base.scheduler import SLICE_S, FairScheduler
from support.stores import asynchronous


class Rig:
    def __init__(self):
        self.now_s, self.done = 0.0, []
        self.scheduler = FairScheduler(lambda: self.now_s)

    def steps(self, org, count, each_s):
        for _ in range(count):
            self.now_s += each_s
            self.done.append(org)
            yield
        return count

    def start(self, org, count, each_s=SLICE_S / 8):
        return asyncio.create_task(self.scheduler.run(org, self.steps(org, count, each_s)))


@asynchronous
async def test_small_work_on_an_idle_loop_does_not_yield():
    rig = Rig()
    asyncio.get_running_loop().call_soon(rig.done.append, "loop")
    assert await rig.scheduler.run("a", rig.steps("a", 3, SLICE_S / 8)) == 3
    assert rig.done == ["a"] * 3


@asynchronous
async def test_the_loop_runs_between_slices():
    rig = Rig()
    for org in "ab":  # An org that is alone gets more at once.
        rig.scheduler.charge(org, 0)
    tasks = [rig.start(f"org{n % 5}", 100) for n in range(20)]
    while not all(task.done() for task in tasks):
        rig.done.append(None)
        await asyncio.sleep(0)
    assert max(len(list(run)) for is_work, run in groupby(rig.done, bool) if is_work) <= 3 * 9


@asynchronous
async def test_callbacks_run_in_order_in_their_orgs_slices_and_past_a_bug():
    rig, bugs, over = Rig(), [], asyncio.Event()
    asyncio.get_running_loop().set_exception_handler(lambda _, bug: bugs.append(bug["exception"]))

    def step(name):
        rig.now_s += SLICE_S / 8
        rig.done.append(name)

    rig.scheduler.charge("quiet", 0)
    ran = [rig.scheduler.call("many", partial(step, n)) for n in range(1000)]
    assert sum(ran) <= 9
    assert not rig.scheduler.call("many", lambda: 1 / 0)
    rig.scheduler.call("many", over.set)
    assert rig.scheduler.call("quiet", partial(step, "quiet"))
    await over.wait()
    assert rig.done == [*range(sum(ran)), "quiet", *range(sum(ran), 1000)]
    assert [type(each) for each in bugs] == [ZeroDivisionError]


@asynchronous
async def test_callbacks_get_half_of_their_orgs_turns_however_many_tasks_it_has():
    rig, over = Rig(), asyncio.Event()
    tasks = [rig.start("many", 1000) for _ in range(100)]
    await asyncio.sleep(0)
    for _ in range(800):
        rig.scheduler.call("many", partial(next, rig.steps("call", 1, SLICE_S / 8)))
    rig.scheduler.call("many", over.set)
    await over.wait()
    assert rig.done.count("many") < 1.5 * 800
    for task in tasks:
        task.cancel()


@asynchronous
async def test_an_org_gains_nothing_by_many_tasks_or_long_steps():
    rig = Rig()
    others = [rig.start("many", 1000) for _ in range(50)] + [rig.start("long", 1000, 4 * SLICE_S)]
    await rig.start("one", 800)
    assert 600 < rig.done.count("many") < 1000
    assert 20 < rig.done.count("long") < 30
    await asyncio.gather(*others)


@asynchronous
async def test_a_quiet_org_goes_first_and_saves_little_time_up():
    rig = Rig()
    busy = [rig.start(f"org{n}", 2000) for n in range(10)]
    for _ in range(2000):
        await asyncio.sleep(0)
    before = len(rig.done)
    await rig.start("quiet", 800)
    since = rig.done[before:]
    assert since.index("quiet") <= 10 * 9
    assert since.count("org0") > 700
    await asyncio.gather(*busy)


@asynchronous
async def test_a_cancelled_waiter_holds_up_nobody():
    rig = Rig()
    tasks = [rig.start(org, 100) for org in "abc"]
    await asyncio.sleep(0)
    tasks[1].cancel()
    assert await asyncio.gather(tasks[0], tasks[2]) == [100, 100]


@asynchronous
async def test_an_org_rests_after_a_long_step_only_if_another_is_at_work():
    for others, rests in (([], False), (["other"], True)):
        rig = Rig()
        for org in others:
            await rig.start(org, 1)
        task = rig.start("long", 2, each_s=3600)
        for _ in range(50):
            await asyncio.sleep(0)
        assert (rig.done.count("long") == 1) == rests
        assert await rig.start("other", 100) == 100
        task.cancel()


@asynchronous
async def test_a_quiet_org_is_not_queued_behind_anothers_many_steps_of_several_slices():
    rig = Rig()
    busy = [rig.start("busy", 100, each_s=4 * SLICE_S) for _ in range(5)]
    for _ in range(100):
        await asyncio.sleep(0)
        if len(rig.done) > 5 and rig.done[-1] == "busy":
            asyncio.get_running_loop().call_soon(rig.done.append, "loop")
            await rig.scheduler.run("quiet", rig.steps("quiet", 2, SLICE_S / 16))
            assert rig.done[-3:] == ["busy", "quiet", "quiet"]
    assert rig.done.count("quiet") > 10
    await asyncio.gather(*busy)


@asynchronous
async def test_the_small_steps_of_a_quiet_org_never_queue_behind_busy_ones():
    rig = Rig()
    busy = [rig.start(f"org{n}", 10_000) for n in range(3)]
    for _ in range(10):
        for _ in range(100):
            await asyncio.sleep(0)
        for _ in range(4):  # As for one event: parsing, the reply, the batch and the frame.
            before = len(rig.done)
            await rig.scheduler.run("quiet", rig.steps("quiet", 1, SLICE_S / 4))
            assert rig.done[before:] == ["quiet"]
            await asyncio.sleep(0)
    assert not any(task.done() for task in busy)
    await asyncio.gather(*busy)
