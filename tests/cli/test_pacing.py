import pytest

from pubsub_cli.pacing import Rate, Replay
from pubsub_files.errors import InvalidFile


def test_a_rate_does_not_make_up_for_a_pause_with_a_burst():
    rate = Rate(10)
    due_s = [rate.due_s(now_s) for now_s in (0, 0, 60, 60, 60)]
    assert due_s == pytest.approx([0, 0.1, 60, 60.05, 60.15])


@pytest.mark.parametrize(
    "later",
    [
        "2026-01-02",
        "2026-01-02 00:00",
        "2026-01-02T05:30:00+05:30",
        "2026-01-02T05:30:00+0530",
        "2026-01-02 01:00:00+01",
        1767312000,
        1767312000.0,
        1767312000_000,
        1767312000_000_000,
        "1767312000000000000",
    ],
)
def test_every_way_to_write_a_time_is_replayed_alike(later):
    replay = Replay("at.utc", 24, pytest.fail)
    assert replay.due_s({"at.utc": "2026-01-01T00:00:00Z"}, "line 1", 5) == 5
    assert replay.due_s({"at": {"utc": later}}, "line 2", 6) == 5 + 3600


def test_disorder_is_reported_once_and_delays_nothing():
    warnings = []
    replay = Replay("t", 1, warnings.append)
    times = enumerate([10, 30, 20, 5, 40], start=1)
    assert [replay.due_s({"t": t}, f"line {n}", 0) for n, t in times] == [0, 20, 10, -5, 30]
    assert [warned.field for warned in warnings] == ["line 3"]


@pytest.mark.parametrize(
    ("event", "message"),
    [({"T": 1}, 'has no "t"'), ({"t": "01/02/2026"}, "not a time"), ({"t": True}, "not a time")],
)
def test_what_is_no_time_is_refused(event, message):
    with pytest.raises(InvalidFile, match=f"line 2: .*{message}"):
        Replay("t", 1, pytest.fail).due_s(event, "line 2", 0)
