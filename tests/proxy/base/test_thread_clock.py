import gc
import itertools
import random

from pubsub_proxy.base import thread_clock
from pubsub_proxy.base.thread_clock import ThreadClock, work_time_s


def test_it_follows_cpu_time_with_few_readings_and_never_goes_back(monkeypatch):
    rng, wall_s, cpu_s, readings = random.Random(1), 0.0, 0.0, []
    monkeypatch.setattr(thread_clock, "perf_counter", lambda: wall_s)
    monkeypatch.setattr(thread_clock, "work_time_s", lambda: readings.append(1) or cpu_s)
    clock, before_s = ThreadClock(), 0.0
    for _ in range(10_000):
        worked_s = rng.uniform(0, 0.00001)
        paused_s = rng.choice([0.0001, 0.05]) if rng.random() < 0.01 else 0
        wall_s, cpu_s = wall_s + worked_s + paused_s, cpu_s + worked_s
        now_s = clock.now_s()
        assert now_s >= before_s
        assert -1e-9 <= now_s - cpu_s <= 0.0002
        before_s = now_s
    assert len(readings) < 1000


def test_a_garbage_collection_is_not_counted_as_work(monkeypatch):
    """The thread's time passes only between a collection's start and its end."""
    readings = itertools.chain([0, 0], itertools.repeat(5))
    monkeypatch.setattr(thread_clock._collections, "total_s", 0)
    gc.disable()
    try:
        with monkeypatch.context() as patch:
            patch.setattr(thread_clock, "thread_time", readings.__next__)
            assert work_time_s() == 0
            gc.collect(0)
            assert (thread_clock.thread_time(), work_time_s()) == (5, 0)
    finally:
        gc.enable()
