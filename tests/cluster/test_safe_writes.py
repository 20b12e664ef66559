"""Preconditions are decided against the shared log, whichever proxy is asked."""

import shutil

from support.broker import Broker
from support.edits import check_no_edit_is_lost


def test_of_overlapping_edits_through_two_proxies_one_succeeds(single, tmp_path):
    flags = "--log", single.url_at(single.nodes[0].port), "--matchers", "1"
    for name in "ab":
        (tmp_path / name).mkdir()
    with Broker(tmp_path / "a", *flags) as first:
        second = Broker(tmp_path / "b", *flags)
        shutil.copytree(first.dir, second.dir)
        with second:
            credential = first.issue("ann", "acme", roles=["subscribe", "grant"])
            callers = [proxy.caller_with(credential) for proxy in (first, second) * 2]
            check_no_edit_is_lost(callers, "policies")
            check_no_edit_is_lost(callers, "subscriptions")
