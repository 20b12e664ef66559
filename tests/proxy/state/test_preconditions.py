"""Guarded commands that meet in one record, or race from two writers."""

import asyncio
import time
from contextlib import aclosing
from functools import partial

import pytest

from pubsub_proxy.app.settings import Settings
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.sqlite import SqliteStore
from pubsub_proxy.state.policies import PolicyWrite, put_policy
from pubsub_proxy.state.preconditions import Guard, Precondition, guarded, policy_etag
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import LogWriter
from pubsub_schemas.errors import PreconditionFailed
from pubsub_schemas.identity import Owner
from support.clock import following


def put(group):
    return partial(
        put_policy, Owner("acme", "ann"), "p", PolicyWrite({"group": group, "filter": []})
    )


def edit(etag, group):
    unchanged = Precondition("If-Match", True, frozenset([etag]))
    guard = Guard("policy", lambda state: policy_etag(state.policy("acme", "p")), [unchanged])
    return partial(guarded, [guard], put(group))


@pytest.mark.parametrize("writer_count", [1, 3])
def test_of_edits_that_are_queued_together_one_is_made(tmp_path, writer_count):
    async def main():
        keys = LogKeys.generate()
        async with aclosing(SqliteStore(tmp_path / "log.sqlite")) as store:
            writers = [
                LogWriter(Log(store, keys), State(Settings()), following(time.time_ns))
                for _ in range(writer_count)
            ]
            tasks = [asyncio.create_task(writer.run()) for writer in writers]
            (first, _), _ = await writers[0].submit(put("first"), None)
            edits = [
                writers[n % writer_count].submit(edit(policy_etag(first), f"group{n}"), None)
                for n in range(6)
            ]
            outcomes = await asyncio.gather(*edits, return_exceptions=True)
            for task in tasks:
                task.cancel()
            return outcomes

    outcomes = asyncio.run(main())
    assert sorted(isinstance(each, PreconditionFailed) for each in outcomes) == [False] + [True] * 5
