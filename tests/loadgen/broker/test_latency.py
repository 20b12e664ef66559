import random

import pytest

from pubsub_loadgen.broker.latency import Histogram


@pytest.mark.parametrize(("percent", "rank"), [(50, 500), (99, 990), (99.9, 999), (100, 1000)])
def test_a_percentile_is_at_most_one_percent_above_the_exact_one(percent, rank):
    draw = random.Random(1).lognormvariate
    durations_s = sorted(draw(-5, 2) for _ in range(1000))
    histogram = Histogram()
    for duration_s in durations_s:
        histogram.add(duration_s)
    assert 1 <= histogram.percentile_ms(percent) / (1000 * durations_s[rank - 1]) <= 1.01


def test_a_duration_weighs_as_many_as_its_count():
    histogram = Histogram()
    histogram.add(0.001, 99)
    histogram.add(1)
    assert histogram.percentile_ms(99) == pytest.approx(1, rel=0.01)
    assert histogram.percentile_ms(99.9) == pytest.approx(1000, rel=0.01)
