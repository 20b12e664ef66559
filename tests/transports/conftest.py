"""The brokers that the conformance suite shares. Each has every transport turned on."""

import itertools
import shutil
from contextlib import ExitStack, closing, contextmanager

import pytest

from pubsub_schemas.limits import MIB
from support.broker import Broker
from support.clock import Clock
from support.nats import Nats
from support.webhooks import PATIENT
from transports.drivers import DRIVERS, SETUPS

TRANSPORTS = "--selis-port", "0", "--mqtt-port", "0"

_numbers = itertools.count()


@contextmanager
def two_on_nats(folder, *flags, env=None):
    """Only the second sends webhooks, so that all subscribers are served by that one."""
    with Nats(folder) as nats, Broker(folder, *flags, "--log", nats.url, env=env) as first:
        shutil.copytree(first.dir, folder / "second/broker")
        with Broker(folder / "second", *first.flags, *PATIENT, env=env) as second:
            yield first, second


@pytest.fixture(scope="module")
def sqlite(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("sqlite"), *TRANSPORTS, *PATIENT) as running:
        yield running


@pytest.fixture(scope="module")
def short_retention(tmp_path_factory):
    flags = *TRANSPORTS, *PATIENT, "--retention-bytes", str(MIB)
    with Broker(tmp_path_factory.mktemp("short"), *flags) as running:
        yield running


@pytest.fixture(scope="module")
def two_proxies(tmp_path_factory):
    with two_on_nats(tmp_path_factory.mktemp("jetstream"), *TRANSPORTS) as pair:
        yield pair


@pytest.fixture(params=SETUPS)
def proxies(request):
    """The proxy that takes events and changes, and the one that the subscriber is connected to."""
    if request.param == "sqlite":
        return [request.getfixturevalue("sqlite")] * 2
    return request.getfixturevalue("two_proxies")


@pytest.fixture(scope="module", params=SETUPS)
def clocked_proxies(request, tmp_path_factory):
    """As `proxies`, and then their clock, whose every step they believe after a second."""
    folder = tmp_path_factory.mktemp("clocked")
    clock, flags = Clock(folder), (*TRANSPORTS, "--clock-settle-s", "1")
    if request.param == "sqlite":
        with Broker(folder, *flags, *PATIENT, env=clock.env) as only:
            yield only, only, clock
    else:
        with two_on_nats(folder, *flags, env=clock.env) as pair:
            yield *pair, clock


@pytest.fixture(params=DRIVERS, ids=lambda driver: driver.__name__)
def connect(request):
    """Connects a new identity of the org `acme`, whom `publisher` grants its events.

    The identity's name, which is also the policy's id, is the subscriber's `name`. With
    `as_partner`, it is also the name of the identity's org, and of the tag that the policy is for.
    """

    def connected(broker, publisher, *, as_partner=False, terms=None, **options):
        name = f"reader{next(_numbers)}"
        token = broker.issue(name, name if as_partner else "acme", token=True, **options)
        if as_partner:
            publisher.ok("PUT", f"/v1/partners/{name}", {"tags": [name]})
        group = f"partner:{name}" if as_partner else f"user:acme/{name}"
        publisher.grant(name, group=group, **(terms or {}))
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
