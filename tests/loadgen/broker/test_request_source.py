import json

from pubsub_loadgen.broker.request_source import RequestSource


def test_requests_cycle_through_the_pool_and_number_every_event_anew():
    source = RequestSource([{"n": "a"}, {"n": "\0"}, {"n": "c"}], batch=2)
    bodies = [[json.loads(line) for line in source.body(n).splitlines()] for n in (1, 2, 13)]
    assert bodies == [
        [{"seq": 10000, "n": "a"}, {"seq": 10001, "n": "\0"}],
        [{"seq": 20000, "n": "c"}, {"seq": 20001, "n": "a"}],
        [{"seq": 130000, "n": "a"}, {"seq": 130001, "n": "\0"}],
    ]
