import pytest

from support.in_process import run

pytestmark = pytest.mark.processes


def test_an_operator_lists_the_matchers_and_cannot_remove_the_last(shared_broker):
    broker = shared_broker
    token = broker.issue("olga", "ops", roles=["operator"], token=True)
    reach = "--dir", broker.dir, "--url", broker.url, "--token", token
    [matcher] = run("cluster", "list", *reach).lines
    assert (matcher["name"], matcher["partitions"]) == ("matcher-0", 256)
    assert run("cluster", "remove", "matcher-0", *reach).status == 1
    assert run("cluster", "list", *reach).lines == [matcher]
