import pytest

from support.broker import Broker
from support.tenant import Tenant


@pytest.fixture(scope="session")
def shared_broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("shared")) as running:
        yield running


@pytest.fixture
def tenant(shared_broker):
    with Tenant(shared_broker) as made:
        yield made
