from pubsub_proxy.log.positions import position_of
from pubsub_proxy.log.records import Published, Record, encode_content
from pubsub_proxy.settings import Settings
from pubsub_proxy.state import upkeep
from pubsub_proxy.state.draft import Draft
from pubsub_proxy.state.history import History
from pubsub_proxy.state.state import State
from pubsub_schemas.limits import MIB
from pubsub_schemas.times import SECOND_NS

HOUR_NS = 3600 * SECOND_NS


def history_of(*orgs, time_ns):
    history = History(Settings(retention_bytes=MIB))
    for number, org in enumerate(orgs, 1):
        entries, events = (
            [Published(time_ns, org, "x", 1, 100_000, None, None, None)],
            [bytes(100_000)],
        )
        history.add(Record(number, b"", entries, encode_content(entries, events)), time_ns)
    return history


def test_a_share_binds_only_the_org_that_crowds_out_recent_events_of_another():
    crowded = history_of("quiet", *["loud"] * 10, time_ns=5 * HOUR_NS)
    assert [crowded.is_over_share("loud", hours * HOUR_NS) for hours in (4, 5, 6)] == [0, 1, 0]
    assert not crowded.is_over_share("quiet", 5 * HOUR_NS)
    assert not history_of(*["loud"] * 20, time_ns=1).is_over_share("loud", 1)
    assert not history_of("quiet", *["loud"] * 5, time_ns=1).is_over_share("loud", 1)


def test_retention_keeps_at_least_its_bytes_and_no_more_than_its_age():
    history = history_of(*["acme"] * 15, time_ns=0)
    assert [end.number for end in history.expired(23 * HOUR_NS)] == [1, 2, 3, 4]
    assert history.expired(24 * HOUR_NS)[-1].number == 15


def test_a_trim_stops_at_the_latest_checkpoint_and_records_the_last_event_dropped():
    state, now_ns = State(Settings()), 24 * HOUR_NS
    state.history = history_of(*["acme"] * 15, time_ns=0)
    for number in (9, 5):  # Another proxy was slow to note its older one.
        state.history.checkpointed(number, 0)
    upkeep._trim(now_ns, state, draft := Draft(16, 0, now_ns, lambda *_: None))
    state.apply(Record(16, b"", draft.entries, encode_content(draft.entries, [])))
    assert state.history.horizon == (9, b"", position_of(9, 1))
