"""The steps of docs/how-to/upgrades.md, while the first release's own commands are in use."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

import pytest

from pubsub_loadgen.broker.server_process import free_ports
from support import first_release
from support.broker import COMMAND, WAIT_S, Broker, lone_matcher, problem, wait_until

SHARED = {
    "group": "org:shop",
    "filter": [{"key": "shared", "op": "eq", "val": True}],
    "fields": ["from", "n"],
}
EVENTS_A_WRITE = 10
EVENTS_A_STEP = 200  # What each subscriber must get of each publisher before the next step.
EVENTS_AHEAD = 2000  # The most that each sends during a step, so a slow machine builds no backlog.


@pytest.fixture(scope="module")
def old_env(tmp_path_factory):
    return first_release.install(tmp_path_factory.mktemp("first-release"))


class Received:
    """The events in the file that a subscriber is writing."""

    def __init__(self, file):
        self.events = []
        self._file, self._part_of_a_line, self._latest = file, "", {}

    def has_reached(self, numbers):
        """`numbers` has an `n` for each publisher."""
        *lines, self._part_of_a_line = (self._part_of_a_line + self._file.read()).split("\n")
        for event in map(json.loads, lines):
            self.events.append(event)
            self._latest[event["from"]] = event["n"]
        return all(self._latest.get(i, 0) >= n for i, n in enumerate(numbers))


class Load(ExitStack):
    """A publisher and a subscriber on each proxy. A policy shares every second event, in part."""

    def __init__(self, folder, proxies, env):
        super().__init__()
        self._folder, self._proxies, self._env = folder, proxies, env
        self._sent = self._sent_max = 0  # By each publisher.
        self._publishers, self._subscribers = [], []
        self._ending = threading.Event()
        self._feeder = threading.Thread(target=self._feed, daemon=True)

    def start(self):
        self._proxies[0].caller("ann", "acme").grant("shared", **SHARED)
        self._proxies[0].caller("app", "shop").subscribe([], "all")
        for i, proxy in enumerate(self._proxies):
            path = self._folder / f"received-{i}.ndjson"
            with path.open("w") as output:
                self._run(proxy, "app", "shop", "subscribe", "--id", "all", stdout=output)
            self._subscribers.append(Received(self.enter_context(path.open())))
            self._publishers.append(self._run(proxy, f"feed-{i}", "acme", "publish"))
        self._feeder.start()
        self.callback(self._ending.set)
        self.flows()

    def flows(self):
        """Waits until events that have yet to be sent have gone from everyone to everyone."""
        wanted = self._sent + EVENTS_A_STEP
        self._sent_max = wanted + EVENTS_AHEAD
        self._wait_for(wanted)
        self._sent_max = self._sent + EVENTS_AHEAD

    def finish(self):
        self._ending.set()
        self._feeder.join(WAIT_S)
        for publisher in self._publishers:
            publisher.stdin.close()
            assert publisher.wait(WAIT_S) == 0
        self._wait_for(self._sent)
        first, *others = (each.events for each in self._subscribers)
        for i in range(len(self._publishers)):
            expected = [{"from": i, "n": n} for n in range(2, self._sent + 1, 2)]
            assert [event for event in first if event["from"] == i] == expected
        assert others == [first] * len(others)

    def _run(self, proxy, name, org, *words, stdout=subprocess.DEVNULL):
        reach = "--url", proxy.url, "--ca", proxy.ca, "--cert", proxy.issue(name, org)
        command = [*COMMAND, *words, *reach, "--retry-for", str(4 * WAIT_S)]
        options = {"stdin": subprocess.PIPE, "stdout": stdout, "bufsize": 0, "cwd": self._folder}
        process = self.enter_context(
            subprocess.Popen(command, env=os.environ | self._env, **options)
        )
        self.callback(process.kill)
        return process

    def _feed(self):
        while not self._ending.wait(0.02):
            if self._sent >= self._sent_max:
                continue
            numbers = range(self._sent + 1, self._sent + EVENTS_A_WRITE + 1)
            for i, publisher in enumerate(self._publishers):
                events = ({"from": i, "n": n, "shared": n % 2 == 0} for n in numbers)
                publisher.stdin.write("".join(f"{json.dumps(each)}\n" for each in events).encode())
            self._sent = numbers[-1]

    def _wait_for(self, number):
        numbers = [number] * len(self._publishers)
        for subscriber in self._subscribers:
            wait_until(partial(subscriber.has_reached, numbers))


@contextmanager
def matcher(folder, port, env):
    with ExitStack() as stack:
        with patch.dict(os.environ, env):
            process, _ = stack.enter_context(lone_matcher(folder, port))
        yield process


def replaced(old, *flags, command="serve"):
    """Stops it, and gives today's release with the same folder and port."""
    old.stop()
    new = Broker(old.dir.parent, *flags, command=command)
    new.port = old.port
    return new


def operator_of(proxy):
    return proxy.caller("me", "ops", roles=["operator"])


def cluster_at(proxy):
    return operator_of(proxy).ok("GET", "/v1/cluster")


def connected_at(proxy):
    return [each["connected"] for each in cluster_at(proxy)["matchers"]]


def put_partner(proxy):
    """A write that needs feature level 2."""
    return proxy.caller("ann", "acme").http.put("/v1/partners/shop", json={})


def test_a_single_broker_is_stopped_and_started_and_nothing_is_lost_or_repeated(tmp_path, old_env):
    with ExitStack() as stack:
        old = stack.enter_context(Broker(tmp_path, env=old_env))
        assert "level" not in cluster_at(old)
        load = stack.enter_context(Load(tmp_path, [old], old_env))
        load.start()

        new = stack.enter_context(replaced(old))
        load.flows()
        assert cluster_at(new)["level"] == 1
        assert put_partner(new).is_success
        assert cluster_at(new)["level"] == 2
        load.flows()
        load.finish()


@pytest.mark.timeout(600)  # It starts 13 processes, one after another.
def test_a_cluster_is_upgraded_process_by_process_and_nothing_is_lost_or_repeated(
    tmp_path, single, old_env
):
    keys, ports = tmp_path / "keys", free_ports(2)
    first, second = (f"127.0.0.1:{port}" for port in ports)
    subprocess.run([*COMMAND, "init", "--dir", keys], env=os.environ | old_env, check=True)
    flags = "--log", single.url, "--matcher-addresses"
    with ExitStack() as stack:
        matchers = [stack.enter_context(matcher(keys, port, old_env)) for port in ports]
        olds = [
            Broker(tmp_path / name, *flags, f"{first},{second}", command="proxy", env=old_env)
            for name in "ab"
        ]
        for old in olds:
            shutil.copytree(keys, old.dir)
            assert "level" not in cluster_at(stack.enter_context(old))
        load = stack.enter_context(Load(tmp_path, olds, old_env))
        load.start()

        def upgrade_matcher(i):
            matchers[i].terminate()
            matchers[i].wait(WAIT_S)
            stack.enter_context(matcher(keys, ports[i], {}))
            load.flows()

        upgrade_matcher(0)
        for old in olds:
            new = stack.enter_context(replaced(old, *flags, first, command="proxy"))
            load.flows()
        upgrade_matcher(1)
        operator_of(new).ok("POST", "/v1/cluster/matchers", {"address": second})
        wait_until(lambda: connected_at(new) == [True, True])

        problem(put_partner(new), 409, "level_too_low")
        operator_of(new).ok("POST", "/v1/cluster/level:raise", {"level": 2})
        assert put_partner(new).is_success
        load.flows()
        load.finish()
