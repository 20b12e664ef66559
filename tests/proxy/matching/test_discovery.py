import pytest

from pubsub_proxy.base.addresses import Address
from pubsub_proxy.matching.discovery import Discovery, choose
from pubsub_proxy.matching.settings import MATCHERS_MAX
from pubsub_schemas.errors import InvalidSetting


def at(*hosts):
    return [Address(host, 9443) for host in hosts]


def test_a_name_stands_for_no_matcher_until_it_is_looked_up():
    assert Discovery(["one:9443", "dns+many:9443"]).addresses == at("one")


@pytest.mark.parametrize("entry", ["dns+many", "dns+:1", "dns+dns+a:1", "srv+many:1"])
def test_an_entry_of_neither_form_is_refused(entry):
    with pytest.raises(InvalidSetting, match="matcher_addresses: this is not an address"):
        Discovery([entry])


def test_a_matcher_counts_once_however_the_answer_lists_it():
    answer = at("10.0.0.2", "fd00::1", "10.0.0.1", "10.0.0.2")
    assert choose(answer, []) == at("10.0.0.1", "10.0.0.2")
    assert choose(at("fd00::2", "fd00::1"), []) == at("fd00::1", "fd00::2")


def test_an_answer_that_is_too_long_displaces_no_matcher_in_use():
    in_use = at("10.9.0.1", "10.9.0.2")
    chosen = choose(at(*(f"10.0.0.{i}" for i in range(200))) + in_use, in_use)
    assert len(chosen) == MATCHERS_MAX
    assert set(in_use) < set(chosen)
