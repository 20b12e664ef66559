"""One build of the enclaves for all these tests, since Gramine hashes two interpreters for it."""

from contextlib import ExitStack

import pytest

from support.gramine import build, direct_matcher


@pytest.fixture(scope="session")
def place(tmp_path_factory):
    build(place := tmp_path_factory.mktemp("gramine"))
    return place


@pytest.fixture(scope="module")
def matchers(place):
    with ExitStack() as stack:
        yield [stack.enter_context(direct_matcher(place))[1] for _ in range(2)]
