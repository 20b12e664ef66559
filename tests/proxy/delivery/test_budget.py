"""When orgs with costly filters must leave the matchers to others."""

import pytest

from pubsub_proxy.app.settings import Settings
from pubsub_proxy.delivery.budget import MatchingBudget
from pubsub_proxy.delivery.lanes import Lanes
from pubsub_proxy.matching.readers import Readers
from pubsub_schemas.link import WHOLE, Answer, Hits

HITS = [Hits(0, [0], [WHOLE], [b"id"], [])]
COSTLY = Answer(1, HITS, [], busy_s=0.1, costly=["noisy"])


def rests_s(*answers):
    budget = MatchingBudget(Settings(), Readers(), Lanes(0))
    return [budget.throttle_s([answer]) for answer in answers]


def test_costly_orgs_rest_only_while_others_get_events():
    idle, busy = Answer(1, [], []), Answer(1, HITS, [])
    assert rests_s(COSTLY, idle, COSTLY, busy, COSTLY, COSTLY) == pytest.approx(
        [0, 0, 0, 0, 0.2, 0]
    )


def test_a_rest_is_short_even_after_a_long_answer():
    assert rests_s(Answer(1, HITS, []), COSTLY._replace(busy_s=60)) == [0, 1]
