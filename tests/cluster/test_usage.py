"""Usage and blocks of orgs, as another proxy sees them."""

from cluster.test_proxies import callers, proxies
from support.broker import problem, wait_until
from support.metrics import Scrape
from system.test_usage import acknowledged, consumers, usage


def test_another_proxy_knows_an_orgs_rates_consumers_and_block(single, tmp_path):
    with proxies(tmp_path, *[single.url] * 2) as pair:
        here, there = callers(pair, "desk", "acme")
        operator = pair[1].caller("olga", "cloud", roles=["operator"])
        stream = acknowledged(here, "billing", here.publish([{}] * 6)["cursor"])
        assert usage(there)["events_per_s"] == 0.1
        assert consumers(there)["billing"]["connected"]
        assert Scrape(operator).total("consumers", state="connected") == 1

        operator.ok("PUT", "/v1/cluster/blocks/acme")
        problem(here.http.post("/v1/events", json={}), 401, "blocked")
        assert stream.close_code() == 4401
        wait_until(lambda: usage(operator)["items"][0]["consumers_connected"] == 0)
