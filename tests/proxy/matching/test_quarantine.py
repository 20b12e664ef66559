from pubsub_proxy.matching.batch import MatchBatch, Span
from pubsub_proxy.matching.quarantine import Quarantine
from pubsub_schemas.link import Run


def batch(first, count=1):
    return MatchBatch(
        [Span(Run(count, first, 0, "acme", "x", None), b"", b"\n".join([b"{}"] * count))]
    )


def test_an_innocent_batch_that_is_in_flight_during_crashes_is_cleared():
    quarantine, events = Quarantine(), batch(10, 3)
    quarantine.killed(events, "acme", was_alone=False)
    assert quarantine.safe_count(events) == 3
    quarantine.killed(events, "acme", was_alone=False)
    assert (quarantine.safe_count(batch(8, 5)), quarantine.safe_count(events)) == (2, 1)
    for position in (10, 11, 12):
        assert quarantine.must_go_alone(batch(position))
        quarantine.survived(batch(position), "acme")
    assert quarantine.safe_count(events) == 3
    assert not quarantine.is_fatal(batch(10), "shop")


def test_an_event_is_fatal_only_for_orgs_that_it_kills_unless_it_has_worked_for_none():
    for has_worked in (False, True):
        quarantine, event = Quarantine(), batch(10)
        quarantine.killed(event, "acme", was_alone=True)
        if has_worked:
            quarantine.survived(event, "lucky")
        for org in "abc":
            assert not quarantine.is_fatal(event, "other")
            for _ in range(2):
                assert not quarantine.is_fatal(event, org)
                quarantine.killed(event, org, was_alone=True)
            assert quarantine.is_fatal(event, org)
        assert quarantine.is_fatal(event, "other") != has_worked
