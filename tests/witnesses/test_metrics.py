"""What Prometheus sees of the witnesses."""

import pytest

from support.broker import wait_until
from support.metrics import Scrape
from support.witnesses import drops_requests, on_sqlite, passes, set_conduct

pytestmark = pytest.mark.processes


@on_sqlite
def test_a_witness_out_of_reach_shows_until_it_is_back(site):
    operator = site.broker.start().caller("prometheus", "ops", roles=["operator"])
    assert Scrape(operator).total("witnesses") == 3
    for conduct, reachable in (drops_requests, 2), (passes, 3):
        set_conduct(site.middlemen, conduct, passes, passes)
        wait_until(lambda n=reachable: Scrape(operator).total("witnesses_reachable") == n)
