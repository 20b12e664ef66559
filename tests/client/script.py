"""Runs the client's core against prepared outcomes."""

import itertools
import json
import math

from pubsub_sgx._core.api import Api
from pubsub_sgx._core.feed import Feed, Source
from pubsub_sgx._core.steps import Answer, Disconnect, Failure, Receive, Send, Sleep, run

CONNECTED = SILENCE = None
LOST = Failure("lost")
UNSENT = Failure("refused", sent=False)


class Script:
    """An I/O layer that gives prepared outcomes, on a clock that only waiting moves."""

    def __init__(self, *outcomes, then=(), anonymous=False, batch_bytes=1000):
        self._outcomes = itertools.chain(outcomes, itertools.cycle(then))
        self._steps = []
        self.now_s = 0.0
        self.api = Api("https://broker", anonymous, 30, batch_bytes, lambda: self.now_s, dict)

    def run(self, steps):
        return run(steps, self._perform)

    def steps(self, kind):
        return [step for step in self._steps if isinstance(step, kind)]

    def open(self, after=None, reconnect_for_s=math.inf, renews_token=False, **source):
        source = Source(after=after, **source)
        feed = Feed(self.api, source, reconnect_for_s, silence_s=25, renews_token=renews_token)
        self.run(feed.open())
        return feed

    def read(self, feed, timeout_s=None):
        self.run(feed.fill(timeout_s))
        return [event.cursor for event in feed.take_all()]

    def _perform(self, step):
        self._steps.append(step)
        if isinstance(step, Sleep):
            self.now_s += step.duration_s
        if isinstance(step, Sleep | Send | Disconnect):
            return None
        outcome = next(self._outcomes)
        if isinstance(step, Receive) and outcome is SILENCE:
            self.now_s += step.timeout_s
        return outcome


def accepted(count):
    return Answer(200, b'{"accepted": %d, "cursor": "c"}' % count)


def problem(status, retry_after=None, code="some_code"):
    return Answer(status, json.dumps({"code": code, "detail": "some detail"}).encode(), retry_after)


def frame(kind, cursor, **more):
    return json.dumps({"type": kind, "cursor": cursor, **more}).encode()


def events(*cursors, end=None):
    envelope = {"subscriptions": ["s"], "publisher": "acme", "time": "t", "data": {}, "new": 1}
    listed = [{"cursor": cursor, **envelope} for cursor in cursors]
    return frame("events", end or cursors[-1], events=listed)
