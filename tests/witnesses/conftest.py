import shutil
from contextlib import ExitStack

import pytest

from support.broker import Broker
from support.nats import Nats
from support.witnesses import Middleman, Witnesses, flags_for


@pytest.fixture(scope="package")
def _running(tmp_path_factory):
    with Witnesses(tmp_path_factory.mktemp("witnesses")) as running:
        yield running


@pytest.fixture
def witnesses(_running):
    """Three, which all tests share, each with a log of its own."""
    _running.revive()
    yield _running
    assert not any("Traceback" in each.output for each in _running)


class Site:
    """A log that the witnesses know, as its host has it: on SQLite, or on NATS."""

    def __init__(self, folder, witnesses, stack, is_shared):
        self._folder, self._witnesses, self._stack = folder, witnesses, stack
        self.nats = stack.enter_context(Nats(folder)) if is_shared else None
        self.broker, self.middlemen = self._new_broker(folder)
        witnesses.enrol(self.broker.dir)

    def another(self):
        """A proxy with a copy of the folder, and middlemen of its own. It is not started."""
        (folder := self._folder / "another").mkdir()
        broker, middlemen = self._new_broker(folder)
        changing = shutil.ignore_patterns("*-reserve", "indexes")  # Even while the broker is idle.
        shutil.copytree(self.broker.dir, broker.dir, ignore=changing)
        return broker, middlemen

    def copy_log(self):
        """The broker must be stopped. Returns a function that puts the copy back."""
        place, copy = (
            self.nats.nodes[0].data if self.nats else self.broker.dir,
            self._folder / "old",
        )
        with self._nats_stopped():
            shutil.copytree(place, copy)

        def put_back():
            with self._nats_stopped():
                shutil.rmtree(place)
                shutil.copytree(copy, place)
                for mark in self.broker.dir.glob("*-mark"):
                    mark.unlink()

        return put_back

    def _nats_stopped(self):
        restart = ExitStack()
        if self.nats:
            self.nats.nodes[0].kill()
            restart.callback(self.nats.wait_until_healthy)
            restart.callback(self.nats.nodes[0].start)
        return restart

    def _new_broker(self, folder):
        middlemen = [self._stack.enter_context(Middleman(each)) for each in self._witnesses]
        flags = flags_for([each.entry for each in middlemen])
        broker = Broker(folder, *flags, *(["--log", self.nats.url] if self.nats else []))
        return self._stack.push(broker), middlemen


@pytest.fixture(params=["sqlite", "nats"])
def site(request, tmp_path, witnesses):
    with ExitStack() as stack:
        yield Site(tmp_path, witnesses, stack, request.param == "nats")
