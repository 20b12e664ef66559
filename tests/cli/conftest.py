import pytest

from support import in_process
from support.broker import Broker
from support.tenant import Tenant


class QuickTenant(Tenant):
    def run(self, *arguments, stdin=b"", token=False):
        ((kind, credential),) = self.credential(token=token).items()
        url = () if "--url" in arguments else ("--url", self.broker.url)
        reach = "--dir", self.broker.dir, f"--{kind}", credential, *url
        return in_process.run(*arguments, *reach, stdin=stdin)


@pytest.fixture(scope="session")
def shared_broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("shared")) as running:
        yield running


@pytest.fixture
def tenant(shared_broker):
    with QuickTenant(shared_broker) as made:
        yield made


@pytest.fixture
def publisher(shared_broker):
    with QuickTenant(shared_broker) as made:
        yield made
