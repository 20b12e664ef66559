"""`proxy --workers N`, under gunicorn."""

import asyncio
import re
import signal
import subprocess
from contextlib import closing, suppress

import psutil
import pytest

from pubsub_proxy.indexes.indexer import RECENT_MAX
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log.sealing import _HEADER
from pubsub_schemas.limits import MIB
from support.broker import COMMAND, WAIT_S, Broker, Caller, lone_matcher, wait_until
from support.cases import rule
from support.queries import data, index
from support.stores import NatsLog


@pytest.fixture
def matcher_flags(tmp_path):
    with lone_matcher(tmp_path / "broker") as (_, address):
        yield "--matcher-addresses", address


@pytest.fixture
def proxy(tmp_path, single, matcher_flags):
    flags = *matcher_flags, "--log", single.url, "--workers", "2"
    with Broker(tmp_path, *flags, command="proxy") as broker:
        assert broker.process.stdout.readline().startswith("Ready")  # The second worker's.
        yield broker
    for worker in workers(broker):
        worker.kill()


def workers(broker):
    """Those that are alive."""
    found = []
    for pid in re.findall(r"a worker started as process (\d+)", broker.output):
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(pid))
            if process.status() != psutil.STATUS_ZOMBIE and str(broker.dir) in process.cmdline():
                found.append(process)
    return found


def publish_through(broker, worker, event):
    """The others are stopped, so that this one takes the connection."""
    others = [each for each in workers(broker) if each != worker]
    for other in others:
        other.suspend()
    try:
        with closing(Caller(broker, broker.issue("ann", "acme"))) as ann:
            ann.publish(event)
    finally:
        for other in others:
            other.resume()


async def writer_ids(servers, broker):
    async with NatsLog(servers) as log:
        log.id = Folder(broker.dir).log_keys().log_id
        blobs = await (await log.store()).read(1, MIB)
    return {_HEADER.unpack_from(blob)[2] for blob in blobs}


def test_each_worker_seals_with_a_key_of_its_own_and_a_killed_one_is_replaced(proxy, single):
    proxy.caller("ann", "acme").subscribe()
    first, second = wait_until(lambda: len(found := workers(proxy)) == 2 and found)
    publish_through(proxy, first, {"n": 0})
    publish_through(proxy, second, {"n": 1})
    first.kill()
    [third] = wait_until(lambda: set(workers(proxy)) - {first, second})
    publish_through(proxy, third, {"n": 2})

    assert proxy.caller("ann", "acme").stream().data(3) == [{"n": n} for n in range(3)]
    assert len(asyncio.run(writer_ids(single, proxy))) == 3


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_their_parent_and_close_their_streams(proxy, how):
    ann = proxy.caller("ann", "acme")
    ann.subscribe()
    stream = ann.stream()
    assert proxy._end(how) == (-how if how == signal.SIGKILL else 0)
    assert stream.close_code() == 1012
    wait_until(lambda: not workers(proxy))
    assert "ERROR" not in proxy.output


def test_a_mistake_ends_all_workers_and_is_named(tmp_path, single, matcher_flags):
    url = single.url.replace(single.password, "wrong-secret")
    command = [*COMMAND, "proxy", "--dir", tmp_path / "broker", "--port", "0", *matcher_flags]
    command += ["--log", url, "--workers", "3"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=WAIT_S, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "refused the credentials" in result.stderr
    assert "Traceback" not in result.stderr
    assert "wrong-secret" not in result.stderr


def test_serve_gives_each_two_cores_a_worker_with_a_matcher_of_its_own(tmp_path, single):
    with Broker(tmp_path, "--log", single.url, "--cores", "4") as broker:
        assert broker.process.stdout.readline().startswith("Ready")  # The second worker's.
        first, second = workers(broker)
        [first_matcher], [second_matcher] = first.children(), second.children()
        ann = broker.caller("ann", "acme")
        ann.subscribe()
        stream = ann.stream()
        first_matcher.kill()
        wait_until(lambda: [each for each in first.children() if each != first_matcher])
        for n, worker in enumerate([first, second]):
            publish_through(broker, worker, {"n": n})
        assert stream.data(2) == [{"n": 0}, {"n": 1}]
        matchers = [*first.children(), second_matcher]
    assert psutil.wait_procs(matchers, WAIT_S)[1] == []


def test_each_worker_builds_an_index_of_its_own(proxy):
    def segments():
        return list(proxy.dir.glob("indexes/*/*"))

    acme, rare = proxy.caller("truck", "acme"), [rule("truck", "eq", "rare")]
    acme.publish(first := {"truck": "rare", "n": 0})
    for _ in range(40):
        acme.publish([{"truck": n} for n in range(RECENT_MAX // 25)])
    acme.publish(last := {"truck": "rare", "n": 1})
    index(acme, "truck")
    wait_until(lambda: len({each.parent for each in segments()}) == 2)
    for _ in range(4):
        caller = proxy.caller("truck", "acme")
        assert data(caller, "search", filter=rare) == [first, last]
        assert data(caller, "latest", by="truck", filter=rare) == [last]
    assert acme.stream(subscription=acme.subscribe(rare, start="earliest")).data(2) == [first, last]
    acme.ok("DELETE", "/v1/indexes/truck")
    wait_until(lambda: not segments())
