import asyncio

import pytest

from pubsub_proxy.base.retry import retry
from support.stores import asynchronous


def failing_with(*errors):
    """An attempt that raises each error in turn, and then returns."""
    left = list(errors)

    async def attempt():
        if left:
            raise left.pop(0)
        return "done"

    return attempt


@asynchronous
async def test_a_warning_is_logged_once_for_each_new_reason(caplog):
    attempt = failing_with(OSError("refused"), OSError("refused"), OSError("reset"))
    assert await retry(attempt, OSError, warning="waiting") == "done"
    assert caplog.messages == ["waiting: refused", "waiting: reset"]


@pytest.mark.parametrize(
    ("bound", "raised"),
    [
        ({"deadline_s": 0}, "first"),
        ({"attempts_max": 2}, "second"),
        ({"is_final": lambda error: str(error) == "second"}, "second"),
        ({}, "another kind"),
    ],
)
@asynchronous
async def test_the_latest_failure_is_raised_at_a_bound(bound, raised):
    attempt = failing_with(OSError("first"), OSError("second"), ValueError("another kind"))
    with pytest.raises((OSError, ValueError), match=raised):
        await retry(attempt, OSError, **bound)


@pytest.mark.parametrize(("longest", "expected"), [(0, [1, 1, 1, 1]), (5, [1, 2, 4, 5])])
@asynchronous
async def test_the_pause_doubles_up_to_its_limit(monkeypatch, longest, expected):
    pauses = []

    async def note(pause_s):
        pauses.append(pause_s)

    monkeypatch.setattr(asyncio, "sleep", note)
    await retry(failing_with(*[OSError()] * 4), OSError, pause_s=1, pause_max_s=longest)
    assert pauses == expected


@asynchronous
async def test_a_cancellation_that_an_attempt_turns_into_an_error_still_ends_the_task():
    async def attempt():
        try:
            await asyncio.sleep(1)
        except asyncio.CancelledError:
            raise OSError from None

    task = asyncio.create_task(retry(attempt, OSError))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
