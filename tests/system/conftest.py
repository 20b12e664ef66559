import itertools

import pytest

from support.broker import Broker

_numbers = itertools.count()


@pytest.fixture(scope="package")
def common(tmp_path_factory):
    """One broker for tests that keep to orgs of their own, and grant nothing to everyone."""
    with Broker(tmp_path_factory.mktemp("common"), "--matchers", "2", "--replicas", "1") as running:
        yield running


@pytest.fixture
def orgs(common):
    """Makes callers of the common broker. `orgs.name("acme")` is that org's name in this test."""
    number, made = next(_numbers), []

    def caller(name, org, *more, **options):
        made.append(common.caller(name, caller.name(org), *more, **options))
        return made[-1]

    caller.name = lambda org: f"{org}{number}"
    yield caller
    for each in made:
        each.close()
