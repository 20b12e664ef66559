"""This file is read on PyPy too, where only the standard library and pytest are installed."""

import pytest


@pytest.fixture
def broker(tmp_path):
    """A running broker of the test's own."""
    from support.broker import Broker

    with Broker(tmp_path) as running:
        yield running
