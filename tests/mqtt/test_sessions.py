"""Sessions: takeover, resuming, resending, expiry and their limits, on one proxy and on two."""

import secrets
from contextlib import ExitStack

import pytest

from mqtt.receiving import numbers, post, subscribe, take, topic_filter, unsubscribe, until_end
from pubsub_schemas.limits import MIB
from support.broker import Broker, run_command, wait_until
from support.cases import rule
from support.clock import Clock
from support.metrics import Scrape
from support.mqtt import FLAGS, Client
from transports.conftest import two_on_nats

PERSISTENT = {"clean_start": False, "session_expiry_interval": 3600}
TAKEN_OVER, QUOTA_EXCEEDED = 0x8E, 0x97


class Tenant:
    """A fresh org. Its identity `ann` has MQTT clients, and the org `hauler` grants it all."""

    def __init__(self, broker, stack):
        self.broker, self.org, self._stack = broker, f"org-{secrets.token_hex(4)}", stack
        self.ann, self.hauler = broker.caller("ann", self.org), broker.caller("x", f"h{self.org}")
        self.hauler.grant("p", group=f"org:{self.org}")

    def connect(self, at=None, client_id="c", name="ann", **options):
        token = self.broker.issue(name, self.org, token=True)
        client = Client(at or self.broker, token, client_id, **{**PERSISTENT, **options})
        return self._stack.enter_context(client)

    def sessions(self):
        return {each["id"]: each for each in self.ann.ok("GET", "/v1/usage")["consumers"]}

    def leave(self, client, **options):
        """Returns once the log has the session as disconnected, or no longer has it."""
        client.disconnect(**options)
        wait_until(
            lambda: not self.sessions().get(f"$mqtt/{client.client_id}", {}).get("connected")
        )


@pytest.fixture
def tenant_of():
    with ExitStack() as stack:
        yield lambda broker: Tenant(broker, stack)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with two_on_nats(tmp_path_factory.mktemp("pair"), *FLAGS) as proxies:
        yield proxies


@pytest.fixture(params=["one proxy", "two proxies"])
def proxies(request):
    if request.param == "one proxy":
        return [request.getfixturevalue("common")] * 2
    return request.getfixturevalue("pair")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """It has low limits, and a clock that tests move on."""
    clock = Clock(folder := tmp_path_factory.mktemp("small"))
    limits = {"mqtt-sessions": 2, "mqtt-subscriptions": 3, "subscriptions": 4}
    limits |= {"mqtt-session-s": 100, "org-memory-bytes": 50_000, "streams": 3}
    flags = [f"--max-{name}={value}" for name, value in limits.items()]
    flags += [f"--retention-bytes={MIB}", "--clock-settle-s=1"]
    with Broker(folder, *FLAGS, *flags, env=clock.env) as broker:
        broker.clock = clock
        yield broker


@pytest.mark.parametrize("expiry_s", [0, 3600], ids=["clean", "persistent"])
def test_a_connection_takes_over_only_from_its_identity_and_client_id(proxies, tenant_of, expiry_s):
    tenant, options = tenant_of(proxies[0]), {"session_expiry_interval": expiry_s}
    old, others = tenant.connect(**options), [tenant.connect(name="bob"), tenant.connect(None, "d")]
    subscribe(old, "a")
    new = tenant.connect(proxies[1], **options)
    assert [each.reason_code for each in old.rest()] == [TAKEN_OVER]
    assert new.connack.session_present == bool(expiry_s)
    subscribe(new, "end")
    post(tenant.ann, "a", {"n": 1})
    assert numbers(until_end(new, tenant.ann)) == ([1] if expiry_s else [])
    for each in others:
        each.ping()


@pytest.mark.parametrize("version", [4, 5])
def test_what_was_not_acknowledged_comes_again_unless_revoked(proxies, tenant_of, version):
    tenant = tenant_of(proxies[0])
    first = tenant.connect(version=version)
    assert not first.connack.session_present
    subscribe(first, "$from/+/a", topic_filter("$from/+/once", 0), "gone", "end")
    unsubscribe(first, "gone")
    post(tenant.hauler, "a", {"n": 0})
    take(first, 1)
    first.ping()
    for n, topic in enumerate(["a", "once", "a", "a"], 1):
        post(tenant.hauler, topic, {"n": n})
    sent = take(first, 4, acks=False)
    assert not any(each.duplicate for each in sent)
    tenant.leave(first)

    post(tenant.hauler, "once", {"n": 5})
    post(tenant.hauler, "a", {"n": 6})
    post(tenant.ann, "gone", {"n": 7})
    tenant.hauler.grant("p", group=f"org:{tenant.org}", filter=[rule("n", "ne", 3)], since=None)
    second = tenant.connect(proxies[1], version=version)
    assert second.connack.session_present
    again = until_end(second, tenant.ann)
    assert numbers(again) == [1, 4, 5, 6]
    assert [each.duplicate for each in again] == [True, True, False, False]
    assert [each.packet_id for each in again[:2]] == [sent[0].packet_id, sent[3].packet_id]
    tenant.leave(second)
    assert until_end(tenant.connect(version=version), tenant.ann) == []


@pytest.mark.parametrize("count", [2, 40], ids=["in the outbox", "in the log"])
def test_a_new_content_filter_also_takes_over_the_backlog(common, tenant_of, count):
    tenant = tenant_of(common)
    client = tenant.connect(receive_max=1)
    subscribe(client, "end")
    subscribe(client, "a", content=[rule("n", "ge", 0)])
    post(tenant.ann, "a", {"n": 0})
    [first] = take(client, 1, acks=False)
    post(tenant.ann, "a", *({"n": n, "bulk": "x" * 80_000} for n in range(1, count + 1)))
    subscribe(client, "a", content=[rule("n", "ne", 1)])
    client.ack(first)
    assert numbers(until_end(client, tenant.ann)) == list(range(2, count + 1))


def test_a_suback_holds_for_what_is_published_through_another_proxy(pair, tenant_of):
    tenant = tenant_of(pair[0])
    client = tenant.connect(pair[1], session_expiry_interval=0)
    for n in range(10):
        post(tenant.ann, f"t/{n}", {"n": -1})
        subscribe(client, f"t/{n}")
        post(tenant.ann, f"t/{n}", {"n": n})
        assert numbers(take(client, 1)) == [n]


def test_retained_messages_that_were_not_acknowledged_come_again(proxies, tenant_of):
    tenant = tenant_of(proxies[0])
    publisher = tenant.connect(client_id="publisher", session_expiry_interval=0)
    for n in range(3):
        publisher.publish(f"t/{n}", {"n": n}, retain=True)
    first = tenant.connect(receive_max=1)
    subscribe(first, "t/+", "end")
    [sent] = take(first, 1, acks=False)
    tenant.leave(first)
    publisher.publish("t/0", {"n": 3}, retain=True)
    again = until_end(second := tenant.connect(proxies[1]), tenant.ann)
    assert (numbers(again), again[0].packet_id) == ([0, 1, 2, 3], sent.packet_id)
    tenant.leave(second)
    assert until_end(tenant.connect(), tenant.ann) == []


@pytest.mark.parametrize("how", ["clean start", "disconnect"])
def test_a_client_can_end_its_session(common, tenant_of, how):
    tenant = tenant_of(common)
    subscribe(first := tenant.connect(), "a")
    if how == "clean start":
        first = tenant.connect(clean_start=True, session_expiry_interval=0)
        assert not first.connack.session_present
    tenant.leave(first, session_expiry_interval=0)
    assert tenant.sessions() == {}
    assert not tenant.connect().connack.session_present


def test_a_clean_session_writes_nothing_to_the_log(small, tenant_of):
    def writes():
        before = Scrape(operator).total("log_records_total")
        client = tenant.connect(session_expiry_interval=0)
        assert subscribe(client, "a") + unsubscribe(client, "a") == [1, 0]
        client.disconnect()
        return Scrape(operator).total("log_records_total") - before

    tenant, operator = tenant_of(small), small.caller("olga", "cloud", roles=["operator"])
    wait_until(lambda: writes() == 0)  # The broker may write something of its own meanwhile.


def test_a_session_outlasts_a_crash_and_a_restore(tmp_path, tenant_of):
    with Broker(tmp_path, *FLAGS) as broker:
        tenant = tenant_of(broker)
        subscribe(client := tenant.connect(), "a", topic_filter("once", 0), "end")
        subscribed = tenant.sessions()["$mqtt/c"]
        post(tenant.ann, "a", {"n": 0})
        take(client, 1)
        wait_until(lambda: tenant.sessions()["$mqtt/c"]["acked"] != subscribed["acked"])
        post(tenant.ann, "a", {"n": 1})
        post(tenant.ann, "once", {"n": 2})
        sent = take(client, 2, acks=False)
        made = run_command("backup", tmp_path / "backup", "--dir", broker.dir, "--url", broker.url)
        assert made.returncode == 0, made.stderr
        broker.kill()
    (tmp_path / "new").mkdir()
    restored = run_command("restore", tmp_path / "backup", "--dir", tmp_path / "new/broker")
    assert restored.returncode == 0, restored.stderr
    for folder in tmp_path, tmp_path / "new":
        with Broker(folder, *FLAGS) as broker:
            ann = broker.caller("ann", tenant.org)
            wait_until(lambda ann=ann: not ann.ok("GET", "/v1/usage")["consumers"][0]["connected"])
            again = [p for p in until_end(tenant.connect(broker), ann) if numbers([p]) != [0]]
            assert [(p.packet_id, p.duplicate) for p in again] == [(sent[0].packet_id, True)]


def test_usage_shows_sessions_as_consumers(common, tenant_of):
    tenant = tenant_of(common)
    subscribe(client := tenant.connect(), "a")
    tenant.connect(client_id="only publishes")
    [(name, shown)] = tenant.sessions().items()
    assert (name, shown["name"], shown["connected"], shown["gap"]) == (
        "$mqtt/c",
        "ann",
        True,
        False,
    )
    assert tenant.ann.ok("GET", "/v1/usage")["quotas"]["max_mqtt_sessions"]["used"] == 2
    operator = common.caller("olga", "cloud", roles=["operator"])
    [totals] = operator.ok("GET", "/v1/usage", params={"after": tenant.org[:-1], "limit": 1})[
        "items"
    ]
    assert (totals["org"], totals["consumers"], totals["consumers_connected"]) == (tenant.org, 1, 1)
    tenant.leave(client)
    assert tenant.sessions()["$mqtt/c"]["lag_s"] >= 0


def test_a_session_is_not_resumed_without_the_role(common, tenant_of):
    tenant = tenant_of(common)
    subscribe(tenant.connect(), "a")
    device = common.issue("ann", tenant.org, roles=["publish"], token=True)
    with Client(common, device, "c", **PERSISTENT) as refused:
        assert refused.connack.reason_code == 0x87
    assert tenant.connect().connack.session_present


def test_a_connect_that_is_refused_does_not_end_the_session(small, tenant_of):
    tenant = tenant_of(small)
    subscribe(client := tenant.connect(), "a")
    tenant.leave(client)
    streams = [tenant.ann.stream() for _ in range(3)]
    assert tenant.connect(session_expiry_interval=0).connack.reason_code == QUOTA_EXCEEDED
    streams[0].close()
    accepted = wait_until(lambda: (back := tenant.connect()).connack.reason_code == 0 and back)
    assert accepted.connack.session_present


def test_an_org_has_only_so_many_sessions_and_they_expire(small, tenant_of):
    tenant = tenant_of(small)
    for client_id, expiry_s in ("c", 3600), ("d", 3600):
        client = tenant.connect(None, client_id, session_expiry_interval=expiry_s)
        assert client.connack.session_expiry_interval == 100
        subscribe(client, "a")
    assert tenant.connect(None, "e").connack.reason_code == QUOTA_EXCEEDED
    assert tenant_of(small).connect(None, "e").connack.reason_code == 0
    tenant.leave(client)
    small.clock.set(small.clock.offset_s + 101)
    wait_until(lambda: list(tenant.sessions()) == ["$mqtt/c"])
    assert not tenant.connect(None, "d").connack.session_present


@pytest.mark.parametrize("expiry_s", [0, 3600], ids=["clean", "persistent"])
def test_subscriptions_keep_to_the_limits(small, tenant_of, expiry_s):
    tenant, large = tenant_of(small), [rule("n", "eq", "x" * 7000)]
    first, second = (tenant.connect(None, each, session_expiry_interval=expiry_s) for each in "cd")
    assert subscribe(first, "a", "b") + subscribe(first, "c", "d") == [1, 1, *[QUOTA_EXCEEDED] * 2]
    assert subscribe(first, "a", content=large) == [1]
    assert subscribe(second, "a", content=large) == [QUOTA_EXCEEDED]
    assert subscribe(second, "a", "b", "c") == [1 if expiry_s else QUOTA_EXCEEDED] * 3
    tenant.connect(None, "c", clean_start=True, session_expiry_interval=0)
    assert subscribe(second, "a", content=large) == [1]


def test_a_gap_ends_a_session_that_is_away(small, tenant_of):
    tenant = tenant_of(small)
    subscribe(client := tenant.connect(), "a")
    tenant.leave(client)
    tenant.leave(tenant.connect(None, "only publishes"))
    for _ in range(30):
        post(tenant.ann, "a", {"bulk": "x" * 100_000})
    wait_until(lambda: tenant.sessions()["$mqtt/c"]["gap"])
    assert not tenant.connect().connack.session_present
    assert tenant.connect(None, "only publishes").connack.session_present


def test_a_session_of_a_dead_proxy_is_resumed_elsewhere(pair, tenant_of):
    tenant = tenant_of(pair[0])
    subscribe(client := tenant.connect(pair[1]), "a", "end")
    post(tenant.ann, "a", {"n": 0})
    [sent] = take(client, 1, acks=False)
    pair[1].kill()
    [again] = until_end(tenant.connect(), tenant.ann)
    assert (again.packet_id, again.duplicate) == (sent.packet_id, True)
    pair[1].start()
