"""One identity with two credentials, of which one lacks a group or a role of the other's."""

import pytest

from meetings.deal import END, on, payloads
from mqtt.receiving import subscribe, take
from support.broker import problem

pytestmark = [pytest.mark.processes, on("cluster")]

PRICED, PLAIN = {"n": 0, "price": 9}, {"n": 0}


@pytest.fixture
def wide(deal):
    """A token that is shown prices, which the identity's others are not."""
    deal.grant(fields=["n"])
    deal.hauler.grant("prices", group=f"{deal.shop_org}/finance")
    deal.shop.subscribe()
    return deal.reading.issue("ann", deal.shop_org, ["finance"], token=True)


def test_it_can_delete_a_wider_ones_webhook_but_neither_read_nor_replace_it(deal, wide):
    receiver, owner = deal.receiver(), deal.reading.caller_with(wide)
    secret = receiver.put(owner)["secret"]
    route, narrow = "/v1/webhooks/hook", deal.shop

    problem(narrow.http.get(route), 403, "not_yours")
    for headers in {}, {"If-Match": '"guess"'}:
        problem(narrow.http.put(route, json={"url": receiver.url}, headers=headers), 403)
    assert narrow.ok("GET", "/v1/webhooks")["items"] == []
    deal.hauler.publish(PRICED)
    assert receiver.next().verify(secret)["events"][0]["data"] == PRICED

    narrow.ok("DELETE", route)
    assert receiver.put(narrow)["secret"] != secret


def test_a_webhook_that_gains_a_group_gets_a_new_secret_and_keeps_its_place(deal, wide):
    receiver, owner = deal.receiver(status=None), deal.reading.caller_with(wide)
    known = receiver.put(deal.shop, after="now")
    deal.hauler.publish(PRICED)
    first = receiver.next()
    assert first.data == [PLAIN]

    secret = owner.ok("PUT", "/v1/webhooks/hook", known)["secret"]
    assert secret != known["secret"]
    first.answer(500)
    assert receiver.next().answer(204).verify(secret)["events"][0]["data"] == PRICED
    assert receiver.put(owner)["secret"] == secret


def test_a_session_or_a_consumer_that_it_takes_over_gives_it_only_its_own_view(deal, wide):
    session, owner = deal.session(wide), deal.reading.caller_with(wide)
    subscribe(session, "end", "$from/#")
    stream = owner.stream(consumer="work")
    deal.hauler.publish(PRICED)
    assert payloads(take(session, 1, acks=False)) == stream.data(1) == [PRICED]
    stream.close()

    [resent] = deal.due(deal.session())
    assert payloads(resent) == [PLAIN]
    assert deal.shop.stream(consumer="work").data(2) == [PLAIN, END]


def test_a_connect_that_is_refused_for_its_role_leaves_the_session_and_its_connection(deal, wide):
    subscribe(session := deal.session(wide), "end", "$from/#")
    device = deal.reading.issue("ann", deal.shop_org, roles=["publish"], token=True)
    for proxy in deal.writing, deal.reading:
        refused = deal.reader("session", device, proxy, clean_start=False)
        assert refused.connack.reason_code == 0x87
    deal.hauler.publish(PRICED)
    assert payloads(*deal.due(session)) == [PRICED]
