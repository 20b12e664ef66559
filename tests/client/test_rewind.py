import pytest

pytestmark = pytest.mark.processes


def test_the_broker_accepts_the_time_that_the_client_sends(broker, layer):
    cert = broker.issue("operator", "cloud", roles=["operator"])
    with layer(broker.url, ca=broker.ca, cert=cert) as client:
        assert client.rewind_time().keys() == {"before", "after"}
