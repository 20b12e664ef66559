import pytest

from pubsub_proxy.web.capacity import Capacity
from pubsub_schemas.errors import Unavailable


class Guest:
    def __init__(self, capacity, address="here", *, member=False, waiting_since_s=None):
        self.out = False
        self.waiting_since_s = waiting_since_s
        capacity.arrive(self, address)
        if member:
            capacity.admit(self)

    def abort(self):
        self.out = True


def out(guests):
    return [number for number, guest in enumerate(guests) if guest.out]


def test_strangers_displace_the_oldest_from_the_busiest_address_and_no_member():
    capacity = Capacity(8)
    others = [Guest(capacity, member=True, waiting_since_s=0), Guest(capacity, "elsewhere")]
    flood = [Guest(capacity) for _ in range(10)]
    assert (out(others), out(flood)) == ([], list(range(7)))


def test_a_member_displaces_the_longest_idle_and_never_a_busy_one():
    capacity = Capacity(8)
    members = [Guest(capacity, member=True, waiting_since_s=s) for s in (None, 3, 1, 2)]
    Guest(capacity, member=True)
    assert out(members) == [2]
    members[3].waiting_since_s = 4
    Guest(capacity, member=True)
    assert out(members) == [1, 2]
    members[3].waiting_since_s = None
    with pytest.raises(Unavailable):
        Guest(capacity, member=True)
    capacity.leave(members[0])
    Guest(capacity, member=True)
    assert out(members) == [1, 2]


def test_a_guest_that_left_before_its_request_was_read_takes_no_seat():
    capacity = Capacity(2)
    gone = Guest(capacity)
    capacity.leave(gone)
    capacity.admit(gone)
    assert out([Guest(capacity, member=True)]) == []
