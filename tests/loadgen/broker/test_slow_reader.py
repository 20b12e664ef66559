import orjson
import pytest

from pubsub_loadgen.broker.errors import WrongDelivery
from pubsub_loadgen.broker.experiments.slow_reader import SequenceChecker
from pubsub_loadgen.broker.request_source import RequestSource

POOL = [{"n": n} for n in range(4)]
LINES = [line for request in (1, 2, 3) for line in RequestSource(POOL, 2).body(request).split()]
SENT = [{"data": orjson.loads(line)} for line in LINES]


def test_the_sent_events_pass_however_they_are_framed():
    checker = SequenceChecker(POOL, 2)
    checker.check(SENT[:3])
    checker.check(SENT[3:])
    assert checker.count == 6


@pytest.mark.parametrize(
    "got",
    [
        SENT[1:],
        SENT[4:],
        [SENT[0], SENT[0]],
        [SENT[1], SENT[0]],
        [{"data": {**SENT[0]["data"], "n": 9}}],
    ],
    ids=["lost", "a round lost", "repeated", "swapped", "changed"],
)
def test_a_lost_repeated_reordered_or_changed_event_fails(got):
    with pytest.raises(WrongDelivery):
        SequenceChecker(POOL, 2).check(got)
