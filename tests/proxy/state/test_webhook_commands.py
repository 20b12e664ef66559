"""A sender's report may reach the log after its webhook has changed."""

from functools import partial

from pubsub_proxy.log.records import Record
from pubsub_proxy.state.applying import apply_record
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.settings import StateSettings
from pubsub_proxy.state.state import State
from pubsub_proxy.state.webhook_commands import Report, delete_webhook, put_webhook, store_reports
from pubsub_proxy.state.webhooks import Principal, StoredWebhook, Target
from pubsub_schemas.identity import Owner

ANN = Owner("acme", "ann")


def test_a_late_report_skips_no_event_and_leaves_no_old_error():
    state = State(StateSettings())

    def commit(command):
        command(state, pending := PendingRecord(1, state.time_ns, 0, lambda _: None))
        apply_record(state, Record(1, b"", pending.entries, b""))

    def put(secret):
        target = Target("https://a.example/", None, None, None, None, 0)
        webhook = StoredWebhook("a", target, Principal("", [], 0, 1, ""), secret)
        commit(partial(put_webhook, ANN, webhook, 10))
        return state.webhooks.stored.find(ANN, "a")

    def report(webhook, position):
        commit(partial(store_reports, ANN.org, [Report(ANN, webhook, position, "refused")]))
        progress = state.webhooks.progress.find(ANN, "a")
        return progress and (progress.position, progress.error)

    first = put("one")
    assert [report(first, 20), report(first, 15)] == [(20, "refused")] * 2
    put("ignored")
    assert report(first, 30) == (30, None)
    commit(partial(delete_webhook, ANN, "a"))
    assert report(first, 40) is None
    put("two")
    assert report(first, 50) == (10, None)
