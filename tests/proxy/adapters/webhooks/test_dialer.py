"""Resolving and connecting, with a stand-in for DNS. Every address here is on loopback."""

import asyncio
import socket
import threading
from ipaddress import ip_address

import pytest

from pubsub_proxy.adapters.webhooks.dialer import Dialer
from pubsub_proxy.adapters.webhooks.messages import Failure
from pubsub_proxy.adapters.webhooks.resolver import SLOW_S, THREADS, Resolver
from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.net.acceptor import PortContext
from pubsub_proxy.net.connection_limits import ConnectionLimits
from pubsub_proxy.service.webhooks.hosts import AllowList, parse_url
from support.broker import Broker
from support.webhooks import Receiver

LOOPBACK = [ip_address("127.0.0.1")]


@pytest.fixture
def receiver(tmp_path):
    keys = Broker(tmp_path)  # It is never started.
    Folder(keys.dir).fill()
    Folder(keys.dir).server_certificate(["hooks.test"])
    with Receiver(keys) as running:
        yield running


def test_session_keys_are_not_written_where_the_environment_says(receiver, tmp_path, monkeypatch):
    monkeypatch.setenv("SSLKEYLOGFILE", str(tmp_path / "keys.log"))

    async def main():
        context = PortContext(None, None, ConnectionLimits(10), FairScheduler())
        dialer = Dialer(context, AllowList(["127.0.0.1"]), Resolver(lambda _: LOOPBACK), 30)
        url = parse_url(receiver.url.replace("127.0.0.1", "hooks.test"))
        (await dialer.dial(url, receiver.ca, "acme", False)).close()

    asyncio.run(main())
    assert not (tmp_path / "keys.log").exists()


def test_each_connection_goes_to_an_address_that_was_checked_for_it(receiver):
    answers = [["127.0.0.3", "127.0.0.2", "127.0.0.1"], ["127.0.0.3"], [], ["127.0.0.1"]]
    url = parse_url(receiver.url.replace("127.0.0.1", "hooks.test"))

    def look_up(_):
        if found := answers.pop(0):
            return list(map(ip_address, found))
        raise socket.gaierror

    async def main():
        context = PortContext(None, None, limits := ConnectionLimits(10), FairScheduler())
        hosts = AllowList(["*.test", "127.0.0.1", "127.0.0.2"])  # The latter refuses connections.
        dialer = Dialer(context, hosts, Resolver(look_up), timeout_s=30)
        connection = await dialer.dial(url, receiver.ca, "acme", False)
        assert limits.open_count == 1
        connection.close()
        for words in "is not public", "cannot be resolved":
            with pytest.raises(Failure, match=words):
                await dialer.dial(url, receiver.ca, "acme", False)
        with pytest.raises(Failure, match="Hostname mismatch"):
            await dialer.dial(url._replace(host="other.test"), receiver.ca, "acme", False)
        assert limits.open_count == 0

    with socket.create_server(("127.0.0.3", url.port)) as unlisted:
        asyncio.run(main())
        unlisted.setblocking(False)
        with pytest.raises(BlockingIOError):
            unlisted.accept()


def test_lookups_that_hang_take_one_thread_even_once_they_are_given_up():
    asked, is_released = [], threading.Event()

    def look_up(name):
        asked.append(name)
        if name == "slow.test":
            is_released.wait()
        return LOOPBACK

    async def main():
        resolver = Resolver(look_up)
        for _ in range(2 * THREADS):
            slow = [
                asyncio.create_task(resolver.resolve("slow.test", "acme", True)) for _ in range(50)
            ]
            for org in "acme", "shop":
                assert await resolver.resolve("quick.test", org, False) == LOOPBACK
            for task in slow:
                task.cancel()
            await asyncio.wait(slow)
        assert asked.count("slow.test") <= 1
        is_released.set()
        assert await resolver.resolve("slow.test", "acme", True) == LOOPBACK

    try:
        asyncio.run(main())
    finally:
        is_released.set()


def test_orgs_whose_lookups_were_slow_leave_the_threads_to_the_others():
    now_s, is_released = [0], threading.Event()

    def look_up(name):
        if name == "slow.test":
            now_s[0] += SLOW_S
        elif name == "hanging.test":
            is_released.wait()
        return LOOPBACK

    async def main():
        resolver, orgs = Resolver(look_up, lambda: now_s[0]), [f"o{n}" for n in range(THREADS)]
        for org in orgs:
            await resolver.resolve("slow.test", org, False)
        hanging = [asyncio.create_task(resolver.resolve("hanging.test", o, True)) for o in orgs]
        await asyncio.sleep(0)
        assert await resolver.resolve("quick.test", "acme", False) == LOOPBACK
        is_released.set()
        await asyncio.gather(*hanging)

    try:
        asyncio.run(main())
    finally:
        is_released.set()
