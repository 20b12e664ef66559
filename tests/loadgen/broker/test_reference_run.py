import pytest

from pubsub_loadgen.broker.errors import RunFailed, WrongDelivery
from pubsub_loadgen.broker.reference_run import ReferenceRun

FILTERS = [[{"key": "n", "op": "gt", "val": 1}], [{"key": "n", "op": "eq", "val": 3}]]
EVENTS = [{"n": 1}, {"n": 2}, {"n": 3}]


def delivery(seq, *ids, **changed):
    return {"subscriptions": list(ids), "data": {"seq": seq, **EVENTS[seq], **changed}}


def test_correct_deliveries_become_the_expected_matches():
    arrived = [delivery(1, "0"), delivery(2, "1", "0")]
    assert ReferenceRun(FILTERS, EVENTS).expected_matches(arrived) == [None, ["0"], ["0", "1"]]


@pytest.mark.parametrize(
    ("arrived", "complaint"),
    [
        ([delivery(1, "0")], "a plain scan gives"),
        ([delivery(1, "0"), delivery(2, "0")], "a plain scan gives"),
        ([delivery(0, "0")], "not all its matches"),
        ([delivery(1, "0", "0")], "not all its matches"),
        ([delivery(1, "0", "7")], "not all its matches"),
        ([delivery(1, "0"), delivery(1, "0")], "came after"),
        ([delivery(2, "0", "1"), delivery(1, "0")], "came after"),
        ([delivery(1, "0", n=5)], "was changed"),
    ],
)
def test_a_wrong_delivery_is_named(arrived, complaint):
    with pytest.raises(WrongDelivery, match=complaint):
        ReferenceRun(FILTERS, EVENTS).expected_matches(arrived)


def test_the_end_marker_is_an_event_that_matches():
    assert ReferenceRun(FILTERS, EVENTS).to_publish()[-1] == {"seq": 3, "n": 2}
    with pytest.raises(RunFailed, match="no event matches"):
        ReferenceRun(FILTERS, EVENTS[:1]).to_publish()
