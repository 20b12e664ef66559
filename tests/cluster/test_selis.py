"""SELIS clients of proxies that share a log."""

import shutil

from support.broker import Broker, wait_until
from support.selis import PUBLISHER, Selis


def test_a_subscription_spans_proxies_and_ends_with_its_last_connection(tmp_path, single):
    flags = *PUBLISHER, "--log", single.url
    with Broker(tmp_path, *flags) as first:
        shutil.copytree(first.dir, tmp_path / "second/broker")
        with Broker(tmp_path / "second", *flags) as second, Selis(first) as a, Selis(second) as b:
            token = first.issue("gateway", "acme", token=True)
            caller = first.caller_with(token)
            near = a.connect(token, a.subscribe(token, name="mine"))
            far = b.connect(token, b.subscribe(token, name="mine"))
            b.publish({"n": 1})
            assert near.take(1) == far.take(1) == [{"n": 1}]

            def count():
                return len(caller.ok("GET", "/v1/subscriptions")["items"])

            marker = a.connect(token, a.subscribe(token))
            a.publish({"n": 2})
            assert near.take(1) == far.take(1) == marker.take(1) == [{"n": 2}]
            near.close()
            marker.close()  # Once its subscription has gone, the proxy has decided on the other.
            wait_until(lambda: count() == 1)
            a.publish({"n": 3})
            assert far.take(1) == [{"n": 3}]
            far.close()
            wait_until(lambda: count() == 0)
