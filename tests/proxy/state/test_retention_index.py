import orjson
import pytest

from pubsub_proxy.app.settings import Settings
from pubsub_proxy.log.entries import Acked, Published
from pubsub_proxy.log.positions import position_of
from pubsub_proxy.log.records import Record, encode_content
from pubsub_proxy.state import retention
from pubsub_proxy.state.applying import apply_record
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.retention_index import RetentionIndex
from pubsub_proxy.state.state import State
from pubsub_schemas.limits import MIB
from pubsub_schemas.times import SECOND_NS

HOUR_NS = 3600 * SECOND_NS


def history_of(*orgs, time_ns):
    retention = RetentionIndex(Settings(retention_bytes=MIB))
    for number, org in enumerate(orgs, 1):
        entries, events = (
            [Published(time_ns, org, "x", 1, 100_000, None, None, None)],
            [bytes(100_000)],
        )
        retention.add(Record(number, b"", entries, encode_content(entries, events)), time_ns)
    return retention


def test_a_share_binds_only_the_org_that_crowds_out_recent_events_of_another():
    crowded = history_of("quiet", *["loud"] * 10, time_ns=5 * HOUR_NS)
    assert [crowded.is_over_share("loud", hours * HOUR_NS) for hours in (4, 5, 6)] == [0, 1, 0]
    assert not crowded.is_over_share("quiet", 5 * HOUR_NS)
    assert not history_of(*["loud"] * 20, time_ns=1).is_over_share("loud", 1)
    assert not history_of("quiet", *["loud"] * 5, time_ns=1).is_over_share("loud", 1)


def test_orgs_that_only_ack_put_no_publisher_over_its_share():
    retention = history_of(*["second"] * 2, *["first"] * 9, time_ns=1)
    acks = [Acked(1, f"partner{n}", "x", "c", 1) for n in range(20)]
    retention.add(Record(12, b"", acks, encode_content(acks, [])), 1)
    assert [retention.is_over_share(org, 1) for org in ("first", "second")] == [True, False]
    assert not retention.are_changes_over_share("first", 1)


def test_each_org_is_charged_for_its_own_changes_whatever_their_text():
    retention = history_of("acme", time_ns=1)
    entries = [
        Acked(1, "sly", "x", '{"time_ns":' * 100, 1),
        Published(1, "acme", "x", 1, 13, None, None, None),
        Acked(1, "plain", "x", "c", 1),
    ]
    retention.add(Record(2, b"", entries, encode_content(entries, [b'{"time_ns":1}'])), 1)
    sizes = {each.org: len(orjson.dumps(each)) for each in entries[::2]}
    assert retention.segments[-1].changes_by_org == pytest.approx(sizes, abs=20)


def test_retention_keeps_at_least_its_bytes_and_no_more_than_its_age():
    retention = history_of(*["acme"] * 15, time_ns=0)
    assert [end.number for end in retention.expired(23 * HOUR_NS)] == [1, 2, 3, 4]
    assert retention.expired(24 * HOUR_NS)[-1].number == 15


def test_a_trim_stops_at_the_latest_checkpoint_and_records_the_last_event_dropped():
    state, now_ns = State(Settings()), 24 * HOUR_NS
    state.retention = history_of(*["acme"] * 15, time_ns=0)
    for number in (9, 5):  # Another proxy was slow to note its older one.
        state.retention.checkpointed(number, 0)
    retention._trim(now_ns, 15, state, pending := PendingRecord(16, 0, now_ns, lambda *_: None))
    apply_record(state, Record(16, b"", pending.entries, encode_content(pending.entries, [])))
    assert state.retention.log_start == (9, b"", position_of(9, 1))
