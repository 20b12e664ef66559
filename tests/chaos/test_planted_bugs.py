"""A broker with a bug in it must fail the run, and for the right reason."""

import asyncio

import pytest

from chaos.checker import check
from chaos.run import Plan, run

pytestmark = pytest.mark.processes

BRIEF = Plan("single", 1, 0, matchers=1, edit_pause_s=0.4, backlog_requests=0)
# A policy that should not count may show a value whole, which a filter then matches differently.
WIDER = ["lost", "wrong_view", "wrong_subscriptions"]


def kinds(history):
    return {violation.kind for violation in check(history).violations}


@pytest.mark.parametrize(
    ("bug", "kind", "side_effects"),
    [
        ("loses a match", "lost", []),
        ("repeats a match", "repeated", []),
        ("swaps two matches", "reordered", []),
        ("ignores a policy's delete", "revoked", WIDER),
        ("shows a hidden field", "wrong_view", ["revoked", "wrong_subscriptions"]),
        ("ignores idempotency keys", "stored_twice", ["wrong_answer"]),
        ("ignores erasures", "erased", []),
        ("ignores suspensions", "suspended", []),
        ("opens history to a new tag", "unentitled", [*WIDER, "revoked", "undelayed", "expired"]),
        ("ignores expiry", "expired", [*WIDER, "revoked"]),
        ("ignores a stream's delay", "early", []),
    ],
)
def test_a_planted_bug_is_caught(tmp_path, bug, kind, side_effects):
    history = asyncio.run(run(BRIEF._replace(bug=bug), tmp_path, until=lambda h: kind in kinds(h)))
    assert kinds(history) - set(side_effects) == {kind}
