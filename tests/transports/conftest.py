"""The brokers that the conformance suite shares. Each has every transport turned on."""

import itertools
import shutil
from contextlib import ExitStack, closing

import pytest

from pubsub_schemas.limits import MIB
from support.broker import Broker
from support.nats import Nats
from transports.drivers import DRIVERS

TRANSPORTS = "--selis-port", "0"

_numbers = itertools.count()


@pytest.fixture(scope="module")
def sqlite(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("sqlite"), *TRANSPORTS) as running:
        yield running


@pytest.fixture(scope="module")
def short_retention(tmp_path_factory):
    flags = *TRANSPORTS, "--retention-bytes", str(MIB)
    with Broker(tmp_path_factory.mktemp("short"), *flags) as running:
        yield running


@pytest.fixture(scope="module")
def two_proxies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jetstream")
    with Nats(folder) as nats, Broker(folder, *TRANSPORTS, "--log", nats.url) as first:
        shutil.copytree(first.dir, folder / "second/broker")
        with Broker(folder / "second", *first.flags) as second:
            yield first, second


@pytest.fixture(params=["sqlite", "through another proxy"])
def proxies(request):
    """The proxy that takes events and changes, and the one that the subscriber is connected to."""
    if request.param == "sqlite":
        return [request.getfixturevalue("sqlite")] * 2
    return request.getfixturevalue("two_proxies")


@pytest.fixture(params=DRIVERS, ids=lambda driver: driver.__name__)
def connect(request):
    """Connects a new identity of the org `acme`, whom `publisher` grants its events.

    The identity's name, which is also the policy's id, is the subscriber's `name`.
    """

    def connected(broker, publisher, **options):
        name = f"reader{next(_numbers)}"
        token = broker.issue(name, "acme", token=True, **options)
        publisher.grant(name, group=f"user:acme/{name}")
        subscriber = request.param(broker, token)
        subscriber.name = name
        subscriber.connect()
        stack.enter_context(closing(subscriber))
        # Not every protocol says when a stream is open.
        publisher.publish({"hello": name})
        assert subscriber.receive() == {"hello": name}
        return subscriber

    with ExitStack() as stack:
        yield connected
