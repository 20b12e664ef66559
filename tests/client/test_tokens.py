"""A function as `token`, with short-lived tokens against a real broker."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pubsub_sgx import AsyncClient, Client, InputError, RefusedError
from support.broker import WAIT_S, wait_until
from support.tenant import ROLES

pytestmark = pytest.mark.processes

LIFE_S = 1.5


class Issuer:
    """A token function. Each call takes the next plan: a token's life, a result or an exception."""

    def __init__(self, tenant, *plans):
        self._tenant, self._plans = tenant, plans
        self.calls = 0

    def __call__(self):
        plan = self._plans[min(self.calls, len(self._plans) - 1)]
        self.calls += 1
        if isinstance(plan, Exception):
            raise plan
        if not isinstance(plan, int | float):
            return plan
        self._expires_at_s = time.time() + plan
        broker, org = self._tenant.broker, self._tenant.org
        return broker.issue("ann", org, roles=ROLES, token=True, valid_for_s=plan)

    def await_expiry(self):
        time.sleep(max(0, self._expires_at_s + 0.05 - time.time()))


@pytest.fixture
def using(layer, tenant):
    def connect(function, **options):
        broker = tenant.broker
        return tenant.enter_context(layer(broker.url, ca=broker.ca, token=function, **options))

    yield connect
    tenant.close()


@pytest.mark.parametrize("consumer", [None, "billing"])
def test_a_stream_outlives_its_tokens_with_nothing_lost_or_repeated(using, tenant, consumer):
    issuer, publisher = Issuer(tenant, LIFE_S), tenant.client()
    publisher.put_subscription("s")

    def publish():
        sent, deadline_s = 0, time.monotonic() + WAIT_S
        while issuer.calls < 2 and time.monotonic() < deadline_s:
            sent += publisher.publish({"n": sent}).accepted
            time.sleep(0.01)
        publisher.publish({"n": None})
        return sent

    # An expiry is no outage, so it does not count against the retry deadline.
    client, got = using(issuer, retry_for_s=0), []
    with (
        client.stream("s", consumer=consumer, reconnect_for_s=0) as stream,
        ThreadPoolExecutor(1) as pool,
    ):
        sent = pool.submit(publish)
        while (n := next(stream).data["n"]) is not None:
            got.append(n)
            if consumer:
                stream.ack()
    assert issuer.calls >= 2
    assert got == list(range(sent.result()))


def test_an_ack_that_comes_after_the_expiry_causes_no_repeat(using, tenant):
    issuer, publisher = Issuer(tenant, LIFE_S, 3600), tenant.client()
    publisher.put_subscription("s")
    publisher.publish({"n": 0})
    with using(issuer).stream("s", consumer="c") as stream:
        assert next(stream).data == {"n": 0}
        issuer.await_expiry()
        publisher.publish({"n": 1})  # The broker closes the stream instead of sending this.
        time.sleep(0.2)
        stream.ack()
        assert next(stream).data == {"n": 1}


def test_a_consumer_that_was_replaced_meanwhile_follows_the_shared_position(tenant):
    issuer, other = Issuer(tenant, LIFE_S, 3600), tenant.client()
    other.put_subscription("s")
    client = tenant.enter_context(Client(tenant.broker.url, ca=tenant.broker.ca, token=issuer))
    with client.stream("s", consumer="c") as first:
        with other.stream("s", consumer="c") as second:  # It takes over at the expiry.
            wait_until(lambda: first.receive(0.1) or first.standby)
            first.receive(0.3)
            other.publish({"n": 0})
            assert next(second).data == {"n": 0}
            second.ack()
        other.publish({"n": 1})
        assert next(first).data == {"n": 1}


def test_requests_share_one_new_token_and_large_ones_are_stored_once(using, tenant):
    issuer = Issuer(tenant, LIFE_S, 3600)
    client = using(issuer, retry_for_s=0, batch_bytes=4_000_000)
    client.whoami()
    issuer.await_expiry()
    batches = [[{"n": n, "bulk": "x" * 350_000}] * 10 for n in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(client.publish, batches))
    assert issuer.calls == 2
    assert sorted(event["n"] for event in tenant.visible()) == sorted([0, 1, 2] * 10)


def test_a_late_token_is_waited_for(using, tenant, caplog):
    issuer = Issuer(tenant, -1, OSError("s3cret"), "", -1, 3600)
    with caplog.at_level(logging.DEBUG, "pubsub_sgx"):
        assert using(issuer).whoami()["name"] == "ann"
    assert "raised OSError" in caplog.text
    assert "s3cret" not in caplog.text


def test_a_block_ends_the_stream_although_new_tokens_come(using, tenant):
    issuer = Issuer(tenant, 3600)
    client, admin = using(issuer), tenant.client("bob")
    with client.stream() as stream:
        admin.block("ann")
        with pytest.raises(RefusedError, match="blocked") as ended:
            next(stream)
    assert (ended.value.code, issuer.calls) == ("blocked", 2)
    admin.unblock("ann")
    assert client.whoami()["name"] == "ann"


@pytest.mark.parametrize(
    ("then", "kind", "words"),
    [(-1, RefusedError, "expired"), (OSError(), InputError, "function raised OSError")],
    ids=["dead", "raising"],
)
def test_without_a_new_token_a_stream_ends(using, tenant, then, kind, words):
    issuer = Issuer(tenant, LIFE_S, then)
    with using(issuer, retry_for_s=0.3).stream() as stream, pytest.raises(kind, match=words):
        next(stream)
    assert issuer.calls < 10


def test_a_failure_while_publishing_says_what_was_stored(using, tenant):
    issuer = Issuer(tenant, LIFE_S, cause := OSError())

    def events():
        yield from [{"n": 0}, {"n": 1}]
        issuer.await_expiry()
        yield {"n": 2}

    with pytest.raises(InputError) as failed:
        using(issuer, retry_for_s=0, batch_bytes=10).publish(events())
    assert (failed.value.stored, failed.value.in_doubt, failed.value.__cause__) == (1, 0, cause)
    assert tenant.visible() == [{"n": 0}]


@pytest.mark.parametrize(
    ("result", "kind", "words"),
    [
        (None, InputError, "not NoneType"),
        ("two words", InputError, "characters"),
        (KeyError(), InputError, "raised KeyError"),
        ("not.a.token", RefusedError, "malformed"),
    ],
)
def test_a_function_that_never_worked_is_not_waited_for(using, tenant, result, kind, words):
    issuer = Issuer(tenant, result)
    with pytest.raises(kind, match=words):
        using(issuer).whoami()
    assert issuer.calls == 1


def test_a_coroutine_function_is_for_the_asyncio_client(tenant):
    issuer, broker = Issuer(tenant, -1, 3600), tenant.broker

    async def fetch():
        await asyncio.sleep(0)
        return issuer()

    async def name(function):
        async with AsyncClient(broker.url, ca=broker.ca, token=function) as client:
            return (await client.whoami())["name"]

    assert [asyncio.run(name(each)) for each in (fetch, lambda: fetch())] == ["ann", "ann"]
    with (
        Client(broker.url, ca=broker.ca, token=fetch) as client,
        pytest.raises(InputError, match="only AsyncClient"),
    ):
        client.whoami()
