"""How much an org may have on its way, alone and beside another publisher."""

import asyncio
from collections import Counter

import pytest

from pubsub_proxy.ingest.limiter import (
    CONTENDED_S,
    CONTENDED_WINDOW_BYTES,
    WINDOW_BYTES,
    IngressLimiter,
)
from support.stores import asynchronous


class Rig:
    def __init__(self):
        self.now_s, self.unmatched = 0, Counter()
        self.limiter = IngressLimiter(None, self.unmatched.__getitem__, lambda: self.now_s)

    def stored(self, *orgs):
        for org in orgs:
            self.limiter.follow({org: (1, 100)})

    async def is_let_in(self, org, size=1):
        entering = asyncio.create_task(self.limiter.enter(org, size))
        await asyncio.sleep(0)
        return not entering.cancel()


@pytest.mark.parametrize(
    ("publishers", "later_s", "window"),
    [
        ([], 0, WINDOW_BYTES),
        (["a", "a", "a"], 0, WINDOW_BYTES),
        (["b", "a", "a", "a"], CONTENDED_S - 1, CONTENDED_WINDOW_BYTES),
        (["a", "b", "c", "a"], 0, CONTENDED_WINDOW_BYTES),
        (["b", "a"], CONTENDED_S, WINDOW_BYTES),
    ],
)
@asynchronous
async def test_the_window_is_small_while_another_org_publishes(publishers, later_s, window):
    rig = Rig()
    rig.stored(*publishers)
    rig.now_s += later_s
    rig.unmatched["a"] = window - 1
    assert await rig.is_let_in("a", 2 * WINDOW_BYTES)
    assert not await rig.is_let_in("a")
    assert await rig.is_let_in("b")


@asynchronous
async def test_a_large_request_keeps_the_next_out_until_it_is_nearly_matched():
    rig = Rig()
    rig.stored("b")
    await rig.limiter.enter("a", WINDOW_BYTES)
    following = asyncio.create_task(rig.limiter.enter("a", WINDOW_BYTES))
    await asyncio.sleep(0)
    rig.unmatched["a"] = CONTENDED_WINDOW_BYTES
    rig.limiter.leave("a", WINDOW_BYTES)
    for _ in range(5):
        await asyncio.sleep(0)
    assert not following.done()
    rig.unmatched["a"] -= 1
    rig.limiter.review("a")
    await following
