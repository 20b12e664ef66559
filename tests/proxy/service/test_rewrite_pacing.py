from itertools import pairwise

import pytest

from pubsub_proxy.service.rewrite_pacing import PAUSE_S, RewritePacing

COMMIT_S = 0.004


def rewrite_times(audiences, gap_s=0):
    """When a writer that wastes no time gets each rewrite into the log."""
    pacing, now_s, times = RewritePacing(), 0, []
    for audience in audiences:
        now_s += gap_s + pacing.delay_s("acme", now_s + gap_s) + COMMIT_S
        assert pacing.delay_s("other", now_s) == 0
        pacing.follow("acme", audience, now_s)
        times.append(now_s)
    return times


@pytest.mark.parametrize("match_s", [0.03, 0.1, 0.3, 1.2])
@pytest.mark.parametrize("audiences", [1, 3, 500])
def test_a_match_of_any_length_soon_fits_between_two_rewrites(match_s, audiences):
    times = rewrite_times(f"group{n % audiences}" for n in range(3000))[audiences:]
    pauses = [(began, ended) for began, ended in pairwise(times) if ended - began > match_s]
    assert len(pauses) > 5
    assert max(later[0] - earlier[1] for earlier, later in pairwise(pauses)) < 10 * match_s


def test_an_org_is_paced_from_its_second_rewrite_for_an_audience_until_it_stops():
    pacing = RewritePacing()
    for audience in "ab":
        pacing.follow("acme", audience, 0)
    assert not pacing.is_paced("acme", 0)
    pacing.follow("acme", "a", 0)
    assert [pacing.is_paced("acme", now_s) for now_s in (0, 16 * PAUSE_S, 3)] == [True, True, False]


def test_no_rewrite_waits_for_long():
    times = rewrite_times(["*"] * 3000)
    assert max(later - earlier for earlier, later in pairwise(times)) < 17 * PAUSE_S


@pytest.mark.parametrize(("audiences", "gap_s"), [(range(3000), 0), (["*"] * 100, 1.3)])
def test_rewrites_for_different_audiences_or_far_apart_never_wait(audiences, gap_s):
    times = rewrite_times(audiences, gap_s)
    assert times[-1] == pytest.approx(len(times) * (gap_s + COMMIT_S))
