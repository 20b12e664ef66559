import asyncio
from types import SimpleNamespace

from pubsub_proxy.matching.backlog import Kind, Need
from pubsub_proxy.matching.messages import Message
from pubsub_proxy.matching.pool import Member, Request
from support.stores import asynchronous

POLICIES = Need(Kind.POLICIES, "acme")


async def apply(member):
    member.backlog.take("acme", lambda *_: b"row")
    member.backlog.answered("acme")
    await asyncio.sleep(0)


def members(count, asked):
    links = (SimpleNamespace(ask=lambda *_, n=n: asked.append(n)) for n in range(count))
    return [Member(link) for link in links]


@asynchronous
async def test_partitions_get_a_batch_only_when_all_have_the_same_policies():
    both = fast, slow = members(2, asked := [])
    slow.backlog.add(POLICIES, ["first"])
    Request(both, Message({}), [POLICIES])
    for member in both:
        member.backlog.add(POLICIES, ["second"])
    await apply(slow)
    assert asked == []
    await apply(fast)
    assert asked == [0, 1]


@asynchronous
async def test_a_matcher_that_has_every_partition_waits_for_no_later_change():
    [only] = members(1, asked := [])
    only.backlog.add(POLICIES, ["first"])
    Request([only], Message({}), [POLICIES])
    only.backlog.take("acme", lambda *_: b"row")
    only.backlog.add(POLICIES, ["second"])
    only.backlog.answered("acme")
    await asyncio.sleep(0)
    assert asked == [0]
