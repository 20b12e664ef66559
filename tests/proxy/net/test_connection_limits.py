import pytest

from pubsub_proxy.net.connection_limits import ConnectionLimits
from pubsub_schemas.errors import Unavailable


class Guest:
    def __init__(self, connection_limits, address="here", *, member=False, waiting_since_s=None):
        self.out = False
        self.waiting_since_s = waiting_since_s
        connection_limits.arrive(self, address)
        if member:
            connection_limits.admit(self)

    def abort(self):
        self.out = True


def out(guests):
    return [number for number, guest in enumerate(guests) if guest.out]


def test_strangers_displace_the_oldest_from_the_busiest_address_and_no_member():
    connection_limits = ConnectionLimits(8)
    others = [
        Guest(connection_limits, member=True, waiting_since_s=0),
        Guest(connection_limits, "elsewhere"),
    ]
    flood = [Guest(connection_limits) for _ in range(10)]
    assert (out(others), out(flood)) == ([], list(range(7)))


def test_a_member_displaces_the_longest_idle_and_never_a_busy_one():
    connection_limits = ConnectionLimits(8)
    members = [Guest(connection_limits, member=True, waiting_since_s=s) for s in (None, 3, 1, 2)]
    Guest(connection_limits, member=True)
    assert out(members) == [2]
    members[3].waiting_since_s = 4
    Guest(connection_limits, member=True)
    assert out(members) == [1, 2]
    members[3].waiting_since_s = None
    with pytest.raises(Unavailable):
        Guest(connection_limits, member=True)
    connection_limits.leave(members[0])
    Guest(connection_limits, member=True)
    assert out(members) == [1, 2]


def test_a_guest_that_left_before_its_request_was_read_takes_no_seat():
    connection_limits = ConnectionLimits(2)
    gone = Guest(connection_limits)
    connection_limits.leave(gone)
    connection_limits.admit(gone)
    assert out([Guest(connection_limits, member=True)]) == []
