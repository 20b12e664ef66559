"""Tests of features together. They share one broker and one cluster, and keep to fresh orgs."""

import shutil
from contextlib import ExitStack

import pytest

from meetings.deal import Deal
from support.broker import Broker
from support.mqtt import FLAGS
from support.nats import Nats
from support.taps import Tap
from support.webhooks import PATIENT


@pytest.fixture(scope="session")
def sqlite(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("meetings"), *FLAGS, *PATIENT) as running:
        yield running, running


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Only the second proxy sends webhooks. Its link to NATS goes through its `tap`."""
    folder = tmp_path_factory.mktemp("meetings")
    with Nats(folder) as nats, Broker(folder, *FLAGS, "--log", nats.url) as first:
        shutil.copytree(first.dir, folder / "second/broker")
        with Tap(nats.nodes[0].port) as tap:
            flags = *FLAGS, *PATIENT, "--log", nats.url_at(tap.own_port)
            with Broker(folder / "second", *flags) as second:
                second.tap = tap
                yield first, second


@pytest.fixture
def proxies(request):
    """Tests choose them with `meetings.deal.on`."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def deal(proxies):
    with ExitStack() as stack:
        yield Deal(stack, *proxies)
