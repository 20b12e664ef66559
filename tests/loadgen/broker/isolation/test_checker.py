import pytest

from pubsub_loadgen.broker.errors import WrongDelivery
from pubsub_loadgen.broker.isolation.checker import ALL, History, StreamChecker

EVENTS = [{"lat": 1, "secret": "a"}, {"lat": 2, "secret": "b"}]


def accepted(history, to=None):
    batch = history.send("costly/app", EVENTS, to)
    history.accepted.append(batch)
    return batch


def delivery(batch, index, *fields):
    data = {key: EVENTS[index][key] for key in fields or ["lat"]}
    return {"subscriptions": [ALL], "data": {"n": batch.first + index, **data}}


@pytest.fixture
def history():
    history = History()
    history.grant("costly", {"group": "org:shop", "fields": ["n"]})
    history.grant("costly", {"group": "*/partners", "fields": ["lat"]})
    history.grant("costly", {"group": "*", "filter": [], "fields": ["absent"]})
    return history


@pytest.fixture
def shop(history):
    return StreamChecker(history, "shop/app")


def test_a_stream_is_complete_only_with_its_last_event(history, shop):
    first, second = accepted(history), accepted(history)
    shop.check([delivery(first, 0), delivery(first, 1), delivery(second, 0)])
    assert (shop.has_reached(1), shop.has_reached(2), shop.finish()) == (True, False, 1)
    shop.check([delivery(second, 1)])
    assert (shop.has_reached(2), shop.finish(), shop.delivered) == (True, 0, 4)


@pytest.mark.parametrize(
    "got",
    [
        pytest.param([(0, 1)], id="first event lost"),
        pytest.param([(0, 0), (1, 0)], id="end of a batch lost"),
        pytest.param([(1, 0)], id="whole batch lost"),
        pytest.param([(0, 0), (0, 0)], id="event repeated"),
        pytest.param([(0, 0), (0, 1), (1, 0), (0, 0)], id="batch repeated"),
    ],
)
def test_a_lost_or_repeated_event_is_caught(history, shop, got):
    batches = accepted(history), accepted(history)
    with pytest.raises(WrongDelivery, match="lost, repeated or overtaken"):
        shop.check([delivery(batches[batch], index) for batch, index in got])


def test_batches_in_flight_together_may_come_in_either_order(history, shop):
    first, second = (history.send("costly/app", EVENTS) for _ in range(2))
    history.accepted += [first, second]
    shop.check([delivery(batch, index) for batch in (second, first) for index in range(2)])
    assert shop.finish() == 0


def test_a_hidden_field_is_caught(history, shop):
    with pytest.raises(WrongDelivery, match="wrong fields"):
        shop.check([delivery(accepted(history), 0, "lat", "secret")])


def test_a_batch_sent_to_a_group_is_whole_for_it_and_hidden_from_others(history, shop):
    batch = accepted(history, to="org:rival")
    StreamChecker(history, "rival/app").check([delivery(batch, 0, "lat", "secret")])
    assert shop.has_reached(1)
    with pytest.raises(WrongDelivery, match="not granted"):
        shop.check([delivery(batch, 0)])


def test_an_event_of_a_refused_request_is_caught(history, shop):
    batch = history.send("costly/app", EVENTS)
    shop.check([delivery(batch, 0)])
    batch.refused = True
    with pytest.raises(WrongDelivery, match="refused"):
        shop.finish()
