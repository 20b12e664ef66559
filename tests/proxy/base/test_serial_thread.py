import asyncio
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial

import pytest

from pubsub_proxy.base.serial_thread import SerialThread


def test_calls_run_in_order_and_an_error_reaches_only_its_caller():
    async def scenario():
        seen = []
        with closing(SerialThread("test")) as thread:
            calls = partial(seen.append, 1), lambda: 1 / 0, partial(seen.append, 2), seen.copy
            outcomes = await asyncio.gather(*map(thread.run, calls), return_exceptions=True)
        assert isinstance(outcomes[1], ZeroDivisionError)
        assert outcomes[3] == [1, 2]
        with pytest.raises(RuntimeError):
            thread.run(seen.clear)

    asyncio.run(scenario())


def test_a_cancelled_call_ends_if_it_has_begun_and_is_otherwise_left_out():
    async def scenario():
        begun, may_end, seen, faults = threading.Event(), threading.Event(), [], []
        asyncio.get_running_loop().set_exception_handler(lambda _, fault: faults.append(fault))

        def slow():
            begun.set()
            may_end.wait()
            seen.append("slow")

        with closing(SerialThread("test")) as thread:
            first, second = thread.run(slow), thread.run(partial(seen.append, "queued"))
            begun.wait()
            first.cancel()
            second.cancel()
            may_end.set()
            assert await thread.run(seen.copy) == ["slow"]
        assert not faults

    asyncio.run(scenario())


@pytest.mark.processes
def test_an_exit_waits_for_the_call_that_is_under_way():
    program = """if True:
        import asyncio, time
        from pubsub_proxy.base.serial_thread import SerialThread

        async def main():
            SerialThread("test").run(lambda: time.sleep(0.2) or print("ended"))

        asyncio.run(main())
    """
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60) == b"ended\n"
