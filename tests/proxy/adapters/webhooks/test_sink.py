"""The sink, between a stand-in for its stream and one for a receiver that never answers."""

import asyncio
from collections import Counter
from contextlib import nullcontext
from unittest.mock import AsyncMock, Mock

import pytest

from pubsub_proxy.adapters.webhooks.frame_limit import FrameLimit
from pubsub_proxy.adapters.webhooks.messages import Failure
from pubsub_proxy.adapters.webhooks.sink import WebhookSink
from pubsub_proxy.adapters.webhooks.unsent import UNSENT_BYTES, UnsentRequests
from pubsub_proxy.service.streams import Notice
from pubsub_proxy.service.webhooks.hosts import parse_url

EVENT = 1, b"c", "acme", b'"org":"acme"', b"all", b"{}", None


def sink_for(item, limit, unsent=None):
    async def stream(sink):
        sink.write(item)
        await asyncio.Future()

    assignment = Mock(ending=asyncio.Event(), url=parse_url("https://a.test/"), secret="whsec_AAAA")
    assignment.obstacle.return_value = None
    assignment.open.return_value = nullcontext(Mock(run=stream))
    connection = Mock(is_stale=False, drain=AsyncMock(), read=AsyncMock(side_effect=TimeoutError))
    connection.write.return_value = 0
    dial = AsyncMock(return_value=connection)
    sink = WebhookSink(assignment, dial, 30, limit, unsent or UnsentRequests(), Counter())
    return sink, assignment, connection


def test_no_gap_is_posted_once_another_proxy_has_answered_a_delete():
    sink, assignment, connection = sink_for(Notice("gap", "c", "retention"), FrameLimit())
    assignment.read_barrier = AsyncMock(side_effect=assignment.ending.set)
    assert asyncio.run(sink.run(connects_first=True)) is None
    connection.write.assert_not_called()


def test_a_frame_that_is_not_answered_in_time_halves_the_next_and_frames_then_grow():
    sink, *_ = sink_for([EVENT] * 9, limit := FrameLimit())
    with pytest.raises(Failure, match="did not answer"):
        asyncio.run(sink.run(connects_first=True))
    assert limit.events == 4
    limit.note_accepted(4)
    limit.note_too_large(0)
    assert limit.events == 5
    limit.note_too_large(1)
    assert limit.events == 1


def test_an_org_takes_no_frame_while_its_receivers_leave_too_much_unread():
    async def main():
        unsent, is_draining, is_open = UnsentRequests(), asyncio.Event(), asyncio.Event()

        async def never_drain():
            is_draining.set()
            await asyncio.Future()

        async def stay_open(_):
            is_open.set()
            await asyncio.Future()

        stuck, _, connection = sink_for([EVENT], FrameLimit(), unsent)
        connection.write.return_value, connection.drain = UNSENT_BYTES, never_drain
        other, assignment, _ = sink_for(None, FrameLimit(), unsent)
        assignment.open.return_value = nullcontext(Mock(run=stay_open))
        runs = [asyncio.create_task(each.run(connects_first=True)) for each in (stuck, other)]
        await asyncio.gather(is_draining.wait(), is_open.wait())
        [window] = assignment.open.call_args.args
        assert window() == 0
        runs[0].cancel()
        await other.has_room.wait()
        assert window() > 0
        assignment.ending.set()
        await asyncio.wait(runs)

    asyncio.run(main())
