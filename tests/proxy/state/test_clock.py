import random

import pytest

from pubsub_proxy.log.rewinds import Rewind, corrected_time
from pubsub_proxy.state.clock import SteadyClock
from pubsub_schemas.times import SECOND_NS

DAY_S = 86400


def errors_s(*steps, settle_s=300):
    """Each step is the true time and the wall clock's error. Gives the steady clock's errors."""
    readings = [(true_s * SECOND_NS, (true_s + error_s) * SECOND_NS) for true_s, error_s in steps]
    clock = SteadyClock(iter(readings).__next__, settle_s)
    return [(clock.now_ns() - true_ns) // SECOND_NS for true_ns, _ in readings[1:]]


def test_a_jump_ahead_is_followed_only_once_it_has_lasted():
    assert errors_s((0, 0), (10, DAY_S), (309, DAY_S), (310, DAY_S)) == [0, 0, DAY_S]


def test_short_jumps_do_not_add_up():
    steps = (10, DAY_S), (200, 0), (250, DAY_S), (400, DAY_S), (450, 2 * DAY_S), (600, 2 * DAY_S)
    assert errors_s((0, 0), *steps) == [0] * 6


def test_small_corrections_are_followed_at_once():
    assert errors_s((0, 0), (1, 2), (2, 4), (3, 3)) == [2, 4, 3]


def test_the_correction_of_a_clock_that_was_ahead_at_the_start_is_followed_at_once():
    assert errors_s((0, DAY_S), (1, DAY_S), (2, 0)) == [DAY_S, 0]


def test_so_is_the_return_from_a_short_jump_back():
    assert errors_s((0, 0), (1, -DAY_S), (5, 0)) == [-DAY_S, 0]


@pytest.mark.parametrize(
    ("error_s", "after_s", "doubt_s"), [(60, 9, 0), (60, 10, 60), (-60, 0, 60), (-60, 300, 0)]
)
def test_a_step_leaves_the_time_in_doubt_until_it_settles(error_s, after_s, doubt_s):
    steps = (0, 0), (1, error_s), (1 + after_s, error_s)
    readings = ((true_s * SECOND_NS, (true_s + off_s) * SECOND_NS) for true_s, off_s in steps)
    clock = SteadyClock(readings.__next__, 300)
    clock.now_ns()
    clock.now_ns()
    assert clock.doubt_ns == doubt_s * SECOND_NS


@pytest.mark.parametrize("seed", range(20))
def test_a_rewind_keeps_every_event_on_its_side_of_each_policys_start(seed):
    rng = random.Random(seed)
    times = sorted(rng.sample(range(0, 200_000, 1000), 40))
    starts, to_ns = sorted(rng.sample(times, 8)), rng.choice(times)
    rewind = Rewind(100, to_ns, [each for each in starts if each > to_ns])
    redated = [corrected_time([rewind], 99, each) for each in times]
    assert redated == sorted(redated)
    assert redated[-1] < rewind.end_ns <= to_ns + 10_000
    for start in starts:
        assert [t >= rewind.redate(start) for t in redated] == [t >= start for t in times]
    assert [corrected_time([rewind], 101, each) for each in times] == times
