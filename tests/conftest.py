"""This file is read on PyPy too, where only the standard library and pytest are installed."""

import signal

import pytest

# A shell's background job ignores SIGINT, and so would the processes that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def broker(tmp_path):
    """A running broker of the test's own."""
    from support.broker import Broker

    with Broker(tmp_path) as running:
        yield running
