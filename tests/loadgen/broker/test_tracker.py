import pytest

from pubsub_loadgen.broker.errors import WrongDelivery
from pubsub_loadgen.broker.tracker import RequestTracker, Window


@pytest.fixture
def tracker():
    """Of each request's three events, the second matches nothing."""
    return RequestTracker([["a"], None, ["a", "b"]], batch=3, began_s=0, window=Window(10, 20))


def arrivals(request):
    return [(request * 10_000, ["a"]), (request * 10_000 + 2, ["b", "a"])]


def complete(tracker, request, due_s, arrived_s):
    tracker.sent(request, due_s, now_s=arrived_s)
    tracker.acknowledged(request, arrived_s)
    tracker.arrived(arrivals(request), arrived_s)


def test_a_request_settles_with_its_ack_and_its_last_delivery(tracker):
    for request in (1, 2):
        tracker.sent(request, 11, 11)
    tracker.acknowledged(1, 12)
    tracker.arrived(arrivals(1)[:1], 12)
    assert tracker.unsettled == 2
    tracker.arrived(arrivals(1)[1:] + arrivals(2), 13)
    assert [tracker.is_settled(1), tracker.is_settled(2)] == [True, False]
    tracker.acknowledged(2, 14)
    assert tracker.unsettled == 0


def test_rates_leave_out_the_warm_up_and_the_draining(tracker):
    for request, time_s in enumerate([1, 2, 3, 9, 13, 17, 21, 21.1, 21.2], 1):
        complete(tracker, request, time_s, time_s)
    assert tracker.rates() == (3 / 4, 2 / 4, 3 / 4)


def test_latency_counts_from_the_due_time_even_past_the_window(tracker):
    complete(tracker, 1, due_s=9, arrived_s=11)
    complete(tracker, 2, due_s=19, arrived_s=24)
    assert len(tracker.latency) == 2
    assert tracker.latency.percentile_ms(50) == pytest.approx(5000, rel=0.01)


@pytest.mark.parametrize(
    "arrived",
    [
        arrivals(1)[1:],
        arrivals(1)[::-1],
        arrivals(1)[:1] * 2,
        arrivals(1) * 2,
        arrivals(2),
        [(10_000, ["b"])],
        [(10_000, ["a", "a"])],
        [(10_000, ["a"]), (10_001, ["a"])],
    ],
)
def test_a_wrong_delivery_is_refused(tracker, arrived):
    tracker.sent(1, 11, 11)
    with pytest.raises(WrongDelivery, match=r"request [12]"):
        tracker.arrived(arrived, 12)


def test_concurrent_requests_may_come_in_either_order(tracker):
    for request in (1, 2):
        tracker.sent(request, 11, 11)
    for request in (1, 2):
        tracker.acknowledged(request, 11)
    tracker.arrived(arrivals(2) + arrivals(1), 12)
    assert tracker.unsettled == 0


def test_an_acknowledged_request_may_not_be_overtaken(tracker):
    tracker.sent(1, 11, 11)
    tracker.acknowledged(1, 11)
    complete(tracker, 2, 11, 11)
    with pytest.raises(WrongDelivery, match="overtaken"):
        tracker.arrived(arrivals(1), 12)
