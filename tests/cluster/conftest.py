import pytest

from support.nats import Nats


@pytest.fixture(scope="package")
def single(tmp_path_factory):
    """One server, for tests that do it no harm. Each has a log of its own."""
    with Nats(tmp_path_factory.mktemp("single")) as servers:
        yield servers


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """Three servers, on the same terms."""
    with Nats(tmp_path_factory.mktemp("cluster"), 3) as servers:
        yield servers
