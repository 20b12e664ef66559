from contextlib import suppress

import pytest

from pubsub_proxy.net.http.bodies import BodyBudget
from pubsub_schemas.errors import OverQuota, Unavailable


def fill(budget, org):
    taken = 0
    with suppress(OverQuota):
        while True:
            budget.take(org, 1, already=0)
            taken += 1
    return taken


def test_an_org_leaves_as_much_as_it_takes_and_busy_orgs_even_out():
    budget = BodyBudget(120)
    assert [fill(budget, org) for org in "ab"] == [60, 30]
    budget.release("a", 30)
    assert fill(budget, "b") == 15
    budget.release("b", 5)
    assert fill(budget, "a") == 10


def test_an_orgs_only_request_may_have_all_that_is_free():
    budget = BodyBudget(10)
    budget.take("a", 6, already=0)
    budget.take("a", 4, already=6)
    with pytest.raises(Unavailable):
        budget.take("b", 1, already=0)
    budget.release("a", 10)
    assert fill(budget, "a") == 5
