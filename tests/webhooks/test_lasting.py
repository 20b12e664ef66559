"""Webhooks across restarts, changes of the settings, and the passing of time."""

import shutil

import pytest

from pubsub_proxy.keys.folder import Folder
from support.broker import Broker, wait_until
from support.clock import Clock
from support.enrolment import enrol
from support.metrics import Scrape
from support.nats import Nats
from support.webhooks import HOSTS, PATIENT, acknowledged, once, status_of

END = {"end": True}
HOUR_S = 3600


def test_restarts(tmp_path, receivers):
    """One broker is taken through all that needs a restart, as each start takes a while."""
    clock = Clock(tmp_path)
    with Broker(tmp_path, *HOSTS, "--webhook-timeout-s", "1", env=clock.env) as broker:
        ann, bob = broker.caller("ann", "acme"), broker.caller("bob", "acme", token=True)
        down, hanging, mute = receivers(broker, is_up=False), receivers(broker), receivers(broker)
        hanging.status = None
        mute.may_shake_hands.clear()
        for caller in ann, bob:
            caller.subscribe()
        ann.grant("own", group="org:acme")
        secret = down.put(ann)["secret"]
        hanging.put(bob, "hanging")
        mute.put(ann, "named", url=mute.url.replace("127.0.0.1", "localhost"))
        ann.publish({"n": 0})
        once(ann, state="retrying")
        once(bob, "hanging", last_error="the receiver did not answer within 1 s")
        error = "the TLS handshake with the receiver did not succeed within 1 s"
        once(ann, "named", last_error=error)

        # The key for tokens is replaced, and the address of `localhost` is no longer listed.
        broker.kill()
        Folder(other := tmp_path / "other").fill()
        shutil.copy(other / "keys/token.key", broker.dir / "keys")
        broker.flags = ["--webhook-hosts", "localhost", "--max-webhook-pause-s", "1"]
        broker.start()
        error = "the receiver's address is not public, and is not in `webhook_hosts`"
        once(ann, "named", state="retrying", last_error=error)
        assert "may not call this host" in once(ann, state="stopped")["last_error"]
        broker.stop()

        broker.flags = [*PATIENT, "--clock-settle-s", "1"]
        hanging.requests.clear()
        broker.start()
        ann.publish({"n": 1})
        down.come_up()
        ann.publish(END)
        assert down.data_until(END) == [{"n": 0}, {"n": 1}]
        bob = broker.caller("bob", "acme", token=True)
        assert "no longer trusted" in once(bob, "hanging", state="stopped")["last_error"]
        assert not hanging.requests

        # A renewal is the same credential, so the webhook outlives the certificate that put it.
        ann.ok("DELETE", "/v1/webhooks/named")
        first_end = status_of(ann)["expires"]
        clock.set(HOUR_S / 2)
        wait_until(lambda: ann.ok("GET", "/readyz") == {"status": "ready"})
        enrol(ann)
        assert status_of(ann)["expires"] > first_end
        late = broker.caller("ann", "acme", token=True, valid_for_s=9 * HOUR_S)
        clock.set(1.25 * HOUR_S)
        late.publish({"n": 2})
        assert down.data_until({"n": 2}) == []
        clock.set(2 * HOUR_S)
        assert "expired" in once(late, state="stopped")["last_error"]
        assert secret[6:] not in broker.output


@pytest.fixture
def pair(tmp_path):
    with Nats(tmp_path) as nats, Broker(tmp_path, *PATIENT, "--log", nats.url) as first:
        shutil.copytree(first.dir, tmp_path / "second/broker")
        with Broker(tmp_path / "second", *first.flags) as second:
            yield first, second


def test_proxies_share_the_webhooks_and_take_over_those_of_one_that_stops(pair, receivers):
    """The fault run has proxies that are killed, which takes the others 8 s to notice."""
    count, ann, receiver = 24, pair[0].caller("ann", "acme"), receivers(pair[0])
    operators = [each.caller("olga", "cloud", roles=["operator"]) for each in pair]
    ann.subscribe()
    for n in range(count):
        receiver.put(ann, f"h{n}", url=f"{receiver.url}/{n}")

    def are_shared():
        streams = [Scrape(each).total("streams") for each in operators]
        return min(streams) > 0 and sum(streams) == count

    wait_until(are_shared)
    acknowledged(ann, ann.publish({"n": 0})["cursor"])
    assert len({each.path for each in receiver.requests}) == count
    receiver.requests.clear()
    pair[1].stop()
    acknowledged(ann, ann.publish({"n": 1})["cursor"])
    assert [each.data for each in receiver.requests] == [[{"n": 1}]] * count
