"""A proxy cannot stop until its background jobs have."""

import asyncio

import pytest

from pubsub_proxy.app.settings import Settings
from pubsub_proxy.delivery.lease_keeper import PERIOD_S, LeaseKeeper
from pubsub_proxy.state.model import CONSUMER, Lease
from pubsub_proxy.state.state import State


async def pass_turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


@pytest.mark.parametrize("turns", range(5))
def test_it_ends_when_cancelled_just_after_a_stream_closed(turns):
    async def ends():
        lease_keeper = LeaseKeeper(State(Settings()), log_writer=None, in_use=set, is_shared=True)
        job = asyncio.create_task(lease_keeper.run())
        await pass_turns(5)
        lease_keeper.release(Lease("acme", "ann", CONSUMER, "desk"))
        await pass_turns(turns)
        job.cancel()
        await asyncio.wait([job], timeout=2 * PERIOD_S)
        return job.cancelled()

    assert asyncio.run(ends())
