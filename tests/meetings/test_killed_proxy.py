"""What a killed proxy had sent, and was not acknowledged, when another takes its place."""

from contextlib import ExitStack

import pytest

from cluster.test_proxies import proxies
from meetings.deal import END, Deal, payloads
from mqtt.receiving import subscribe, take
from support.cases import rule
from support.mqtt import FLAGS
from support.nats import Nats
from support.webhooks import PATIENT

pytestmark = [pytest.mark.processes, pytest.mark.long]

KEPT, ERASED = {"n": 0}, {"n": 1}


def test_the_other_sends_all_of_it_again_but_what_was_erased_meanwhile(tmp_path):
    with ExitStack() as stack:
        url = stack.enter_context(Nats(tmp_path)).url
        doomed, heir = stack.enter_context(proxies(tmp_path, url, url, flags=[*FLAGS, *PATIENT]))
        heir.stop()  # So that the other proxy gets the webhook.
        deal = Deal(stack, doomed, doomed, "killed")
        deal.grant()
        deal.shop.subscribe()
        subscribe(session := deal.session(), "end", "$from/#")
        deal.retain(("kept", KEPT), ("erased", ERASED))
        (receiver := deal.receiver(status=None)).put(deal.shop)
        sent = take(session, 2, acks=False)
        assert receiver.next().data == payloads(sent) == [KEPT, ERASED]
        doomed.kill()

        receiver.may_shake_hands.clear()
        deal = Deal(stack, heir.start(), heir, "killed")
        deal.hauler.ok("POST", "/v1/erasures", {"filter": [rule("n", "eq", 1)]})
        receiver.status = 204
        receiver.may_shake_hands.set()
        [resent] = deal.due(deal.session())
        assert [(each.packet_id, each.duplicate) for each in resent] == [(sent[0].packet_id, True)]
        assert receiver.data_until(END) == [KEPT]
        assert deal.retained() == {"kept": KEPT}
