import functools

import pytest

from client.bridge import Bridge, background_loop
from pubsub_sgx import AsyncClient, Client
from support.broker import Broker
from support.taps import Tap
from support.tenant import Tenant


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("shared")) as running:
        yield running


@pytest.fixture
def tenant(broker):
    with Tenant(broker) as made:
        yield made


@pytest.fixture
def relay(broker):
    with Tap(broker.port) as running:
        yield running


@pytest.fixture(params=["blocking", "asyncio"])
def layer(request):
    if request.param == "blocking":
        yield Client
    else:
        with background_loop() as loop:
            yield lambda *args, **kwargs: Bridge(AsyncClient(*args, **kwargs), loop)


@pytest.fixture
def connect(layer, tenant):
    """Makes clients of the test's org, on each I/O layer in turn."""
    yield functools.partial(tenant.client, layer=layer)
    tenant.close()
