"""A broker with a bug in it must fail the run, with the violation that names that bug.

It may have other violations too. The checker knows the rules only to within a window of time, and
names a wrong delivery after the first thing in that window whose absence would explain it. So one
bug can show under several names, depending on which edits happened to be near.
"""

import asyncio

import pytest

from chaos.checker import check
from chaos.run import Plan, run

pytestmark = pytest.mark.processes

# A run ends once its bug has shown. Some need several draws to coincide, hence the long wait.
BRIEF = Plan("single", 1, 0, matchers=1, edit_pause_s=0.4, backlog_requests=0, recovery_s=180)
QUICK = [
    ("loses a match", "lost"),
    ("shows a hidden field", "wrong_view"),
]
OTHERS = [
    ("takes a webhook's failure for an ack", "lost"),
    ("repeats a match", "repeated"),
    ("swaps two matches", "reordered"),
    ("ignores a policy's delete", "revoked"),
    ("ignores idempotency keys", "stored_twice"),
    ("ignores erasures", "erased"),
    ("ignores suspensions", "suspended"),
    ("opens history to a new tag", "unentitled"),
    ("ignores expiry", "expired"),
    ("ignores a stream's delay", "early"),
    ("resends nothing over MQTT", "lost"),
]


def kinds(history):
    return {violation.kind for violation in check(history).violations}


@pytest.mark.parametrize(
    ("bug", "kind"), [*QUICK, *(pytest.param(*each, marks=pytest.mark.long) for each in OTHERS)]
)
def test_a_planted_bug_is_caught(tmp_path, bug, kind):
    history = asyncio.run(run(BRIEF._replace(bug=bug), tmp_path, until=lambda h: kind in kinds(h)))
    assert kind in kinds(history)


@pytest.mark.long
@pytest.mark.parametrize(
    ("bug", "kind"),
    [
        ("forgets the packet ids of QoS 2", "stored_twice"),
        ("never releases the packet ids of QoS 2", "lost"),
    ],
)
def test_a_planted_bug_in_qos_2_is_caught(tmp_path, bug, kind):
    """The publisher reads its messages back only at the end, so that cannot end the run."""
    plan = BRIEF._replace(bug=bug)
    history = asyncio.run(run(plan, tmp_path, until=lambda h: h.unanswered_mqtt_sends >= 15))
    assert [each.kind for each in history.incidents if "QoS 2" in each.detail] == [kind]
