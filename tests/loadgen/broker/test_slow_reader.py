import orjson
import pytest

from pubsub_loadgen.broker.errors import WrongDelivery
from pubsub_loadgen.broker.experiments.slow_reader import Sequel
from pubsub_loadgen.broker.tape import Tape

POOL = [{"n": n} for n in range(4)]
LINES = [line for request in (1, 2, 3) for line in Tape(POOL, 2).body(request).split()]
SENT = [{"data": orjson.loads(line)} for line in LINES]


def test_a_tape_passes_however_it_is_framed():
    sequel = Sequel(POOL, 2)
    sequel.check(SENT[:3])
    sequel.check(SENT[3:])
    assert sequel.count == 6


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
def test_anything_else_fails(got):
    with pytest.raises(WrongDelivery):
        Sequel(POOL, 2).check(got)
