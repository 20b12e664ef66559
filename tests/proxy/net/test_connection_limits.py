import pytest

from pubsub_proxy.net.connection_limits import ConnectionLimits
from pubsub_schemas.errors import Unavailable


class FakeConnection:
    def __init__(
        self,
        connection_limits,
        address="here",
        *,
        authenticated=False,
        waiting_since_s=None,
        org="a",
    ):
        self.evicted = False
        self.waiting_since_s = waiting_since_s
        connection_limits.add(self, address)
        if authenticated:
            connection_limits.admit(self, org)

    def evict(self):
        self.evicted = True


def evicted(connections):
    return [number for number, connection in enumerate(connections) if connection.evicted]


def test_a_flood_evicts_the_oldest_from_the_busiest_address_and_nobody_authenticated():
    connection_limits = ConnectionLimits(8)
    others = [
        FakeConnection(connection_limits, authenticated=True, waiting_since_s=0),
        FakeConnection(connection_limits, "elsewhere"),
    ]
    flood = [FakeConnection(connection_limits) for _ in range(10)]
    assert (evicted(others), evicted(flood)) == ([], list(range(7)))


def test_an_authenticated_connection_evicts_the_longest_idle_and_never_a_busy_one():
    connection_limits = ConnectionLimits(8)
    authenticated = [
        FakeConnection(connection_limits, authenticated=True, waiting_since_s=s)
        for s in (None, 3, 1, 2)
    ]
    FakeConnection(connection_limits, authenticated=True)
    assert evicted(authenticated) == [2]
    authenticated[3].waiting_since_s = 4
    FakeConnection(connection_limits, authenticated=True)
    assert evicted(authenticated) == [1, 2]
    authenticated[3].waiting_since_s = None
    with pytest.raises(Unavailable):
        FakeConnection(connection_limits, authenticated=True)
    connection_limits.remove(authenticated[0])
    FakeConnection(connection_limits, authenticated=True)
    assert evicted(authenticated) == [1, 2]


def test_orgs_end_up_with_equal_shares_and_none_loses_a_connection_to_a_larger_one():
    connection_limits = ConnectionLimits(12)

    def connect(org, **options):
        return FakeConnection(connection_limits, authenticated=True, org=org, **options)

    quiet = [connect("quiet", waiting_since_s=0)]
    busy = [connect("busy") for _ in range(5)]
    with pytest.raises(Unavailable, match="your org has its share"):
        connect("busy")
    third = [connect("third"), connect("third")]
    quiet.append(connect("quiet"))
    assert (evicted(quiet), evicted(busy), evicted(third)) == ([], [0, 1, 2], [])
    for org in ("busy", "third"):
        with pytest.raises(Unavailable):
            connect(org)


def test_a_connection_that_closed_before_its_request_was_read_is_not_counted():
    connection_limits = ConnectionLimits(2)
    gone = FakeConnection(connection_limits)
    connection_limits.remove(gone)
    connection_limits.admit(gone, "a")
    assert evicted([FakeConnection(connection_limits, authenticated=True)]) == []
