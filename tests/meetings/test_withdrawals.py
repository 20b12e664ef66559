"""What is withdrawn stays out of all that was waiting for a reader, whichever proxy holds that."""

from contextlib import suppress

import httpx
import mqtt5
import pytest

from meetings.deal import END, on, payloads
from mqtt.receiving import subscribe, take
from support.broker import problem, wait_until
from support.cases import rule
from support.enrolment import id_of
from support.metrics import Scrape
from support.queries import data

pytestmark = pytest.mark.processes

on_both = on("cluster", long="sqlite")

KIM = [rule("driver", "eq", "Kim")]
EVENTS = [{"n": n, "driver": "Kim"} for n in range(3)]
NOT_AUTHORIZED = 0x87
WITHDRAWALS = {
    "erased": lambda d: d.hauler.ok("POST", "/v1/erasures", {"filter": KIM}),
    "policy expired": lambda d: d.grant(expires="2020-01-01T00:00:00Z"),
    "policy delayed": lambda d: d.grant(delay_s=600),
    "suspended by the publisher": lambda d: suspend(d.hauler, d.shop_org),
    "suspended by the reader": lambda d: suspend(d.shop_admin, d.hauler_org),
    "not in the reader's register": lambda d: suspend(d.shop_admin, "*"),
    "publisher blocked": lambda d: d.operator.ok("PUT", f"/v1/cluster/blocks/{d.hauler_org}"),
}


def suspend(caller, org):
    caller.ok("PUT", f"/v1/partners/{org}", {"suspended": True})


class Backlogs:
    """Each has had the first of EVENTS, and is owed the rest."""

    def __init__(self, deal):
        self._deal = deal
        deal.grant()
        deal.shop.subscribe()
        deal.index("driver", "n")
        away, self.slow = deal.session(), deal.reader(receive_max=1)
        for client in away, self.slow:
            subscribe(client, "end", "$from/#")
        deal.retain(*((f"trucks/{each['n']}", each) for each in EVENTS[:1]))
        self.receiver = deal.receiver(status=None)
        self.receiver.put(deal.shop)
        self.request = self.receiver.next()
        deal.retain(*((f"trucks/{each['n']}", each) for each in EVENTS[1:]))
        assert payloads(take(away, 3, acks=False)) == EVENTS
        away.disconnect()
        self.late = deal.reader(receive_max=1)  # It is amid the retained messages.
        subscribe(self.late, "end", "$from/#")
        self.unacknowledged = [take(each, 1, acks=False)[0] for each in (self.slow, self.late)]
        assert payloads(self.unacknowledged) + self.request.data == EVENTS[:1] * 3
        self.queries = {"search": {"filter": KIM}, "latest": {"by": "n"}}
        for kind, query in self.queries.items():
            query["after"] = deal.shop.ok("POST", f"/v1/events:{kind}", query | {"limit": 1})[
                "next"
            ]

    def ask_for_more(self):
        for client, packet in zip([self.slow, self.late], self.unacknowledged, strict=True):
            client.ack(packet)
        self.receiver.status = 204
        self.request.answer(500)

    def rest(self):
        deal, session = self._deal, self._deal.session()
        assert session.connack.session_present
        resent, slow, late = map(payloads, deal.due(session, self.slow, self.late))
        return {
            "session": resent,
            "slow": slow,
            "amid retained": late,
            "webhook": self.receiver.data_until(END),
            "retained": list(deal.retained().values()),
            **{kind: data(deal.shop, kind, **query) for kind, query in self.queries.items()},
        }


@on_both
def test_backlogs_hold_all_that_is_not_withdrawn(deal):
    backlogs = Backlogs(deal)
    backlogs.ask_for_more()
    assert backlogs.rest() == {
        **dict.fromkeys(["session", "webhook", "retained"], EVENTS),
        **dict.fromkeys(["slow", "amid retained", "search", "latest"], EVENTS[1:]),
    }


@pytest.mark.parametrize("how", WITHDRAWALS)
@on_both
def test_backlogs_lose_what_is_withdrawn(deal, how):
    backlogs = Backlogs(deal)
    WITHDRAWALS[how](deal)
    backlogs.ask_for_more()
    assert not any((rest := backlogs.rest()).values()), rest


@pytest.mark.long
@on("cluster")
def test_a_proxy_that_is_cut_off_from_the_log_sends_no_backlog(deal):
    backlogs, link = Backlogs(deal), deal.reading.tap.resumed
    link.clear()
    try:
        WITHDRAWALS["erased"](deal)
        backlogs.ask_for_more()
        backlogs.slow.ping()
        backlogs.late.ping()
    finally:
        link.set()
    assert not any((rest := backlogs.rest()).values()), rest


@on_both
def test_an_erasure_is_not_undone_by_an_import_that_is_repeated(deal):
    deal.grant()
    deal.hauler.publish(EVENTS[:2], params={"id": "n"})
    WITHDRAWALS["erased"](deal)
    assert deal.hauler.publish(EVENTS, params={"id": "n"})["skipped"] == 2
    assert data(deal.shop, "search") == EVENTS[2:]


@on_both
def test_a_will_is_an_event_of_the_time_when_it_is_published(deal):
    """So an erasure does not reach one that is still held, unless its sender is blocked too."""
    deal.grant()
    will = mqtt5.Will("gone", payload=b'{"driver": "Kim"}', retain=True)
    truck, reader = deal.truck(will=will), deal.reader()
    subscribe(reader, "$from/#")
    WITHDRAWALS["erased"](deal)
    truck.close()
    assert payloads(take(reader, 1)) == [{"driver": "Kim"}]
    WITHDRAWALS["erased"](deal)
    assert deal.retained() == {}


@pytest.mark.parametrize("how", ["revoked", "identity blocked", "org blocked"])
@on_both
def test_all_that_a_credential_holds_ends_with_it_and_a_new_one_misses_nothing(deal, how):
    deal.grant()
    token = deal.reading.issue("ann", deal.shop_org, token=True)
    old, receiver = deal.reading.caller_with(token), deal.receiver()
    old.subscribe([rule("$publisher", "eq", deal.hauler_org)])
    receiver.put(old)
    session = deal.session(token, will=mqtt5.Will("gone"))
    subscribe(session, "end", "$from/#")
    metrics = deal.reading.caller("olga", "cloud", roles=["operator"], token=True)
    voided = Scrape(metrics).series("mqtt_wills_total", outcome="void")
    page = {"after": deal.mark_end()}
    take(session, 1)

    caller, route = {
        "revoked": (deal.shop_admin, f"/v1/credentials/{id_of(old)}"),
        "identity blocked": (deal.shop_admin, "/v1/blocks/ann"),
        "org blocked": (deal.operator, f"/v1/cluster/blocks/{deal.shop_org}"),
    }[how]
    caller.ok("DELETE" if how == "revoked" else "PUT", route)
    deal.hauler.publish(EVENTS)
    assert session.reasons() == [NOT_AUTHORIZED]
    problem(old.http.post("/v1/events:search", json=page), 401)
    assert deal.session(token).connack.reason_code != 0
    wait_until(lambda: Scrape(metrics).series("mqtt_wills_total", outcome="void") != voided)
    assert not receiver.requests

    if how != "revoked":
        caller.ok("DELETE", route)
    new = deal.reading.caller("ann", deal.shop_org, token=True)
    wait_until(lambda: new.http.get("/v1/whoami").is_success)  # Once its proxy has read the lift.
    receiver.put(new)
    assert receiver.data_until(EVENTS[-1]) == EVENTS[:-1]
    resumed = deal.session()
    while (first := take(resumed, 1)[0]).topic == "end":  # Its PUBACK may have come too late.
        pass
    assert payloads([first, *take(resumed, 2)]) == EVENTS
    assert data(new, "search", **page) == EVENTS


@on("cluster")
def test_a_query_whose_body_comes_after_its_credentials_end_is_refused(deal):
    deal.grant()

    def slow_body(token):
        yield b"{"
        probe = deal.reading.caller_with(token)
        wait_until(lambda: probe.http.get("/v1/whoami").status_code == 401)
        deal.hauler.publish(EVENTS)
        yield b"}"

    def answer():
        token = deal.reading.issue("ann", deal.shop_org, token=True, valid_for_s=2)
        http = deal.reading.caller_with(token).http
        with suppress(httpx.TransportError):  # On a slow machine, its very head may be too late.
            return http.post("/v1/events:search", content=slow_body(token))

    problem(wait_until(answer), 401, "credential_expired")
