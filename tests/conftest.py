"""This file is read on PyPy too, where only the standard library and pytest are installed."""

import signal

import pytest

# A background job, or one under nohup, ignores these. So would the processes that tests send them
# to, but a handler is not inherited.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture
def broker(tmp_path):
    """A running broker of the test's own."""
    from support.broker import Broker

    with Broker(tmp_path) as running:
        yield running
