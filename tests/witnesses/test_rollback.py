"""A host that tries to undo a revocation, against real brokers and witnesses."""

import shutil
from contextlib import ExitStack

import pytest

from pubsub_proxy.witness import messages
from pubsub_proxy.witness.messages import EMPTY, Head, Voucher
from support.broker import problem, wait_until
from support.logs import sql
from support.nats import Nats
from support.taps import Tap
from support.witnesses import (
    Witnesses,
    drops_requests,
    last_words,
    on_nats,
    on_sqlite,
    passes,
    refusal,
    set_conduct,
)

pytestmark = pytest.mark.processes

ROLLED_BACK = "the log has been rolled back or forked"
POLICY = "/v1/policies/p"


def granted(site):
    owner = site.broker.start().caller("owner", "acme")
    owner.grant("p", group="org:shop")
    return owner


def rolled_back(site, before_revoking=lambda: None):
    """Has a policy deleted, and then puts back a copy of the log that still has it."""
    owner = granted(site)
    site.broker.stop()
    put_back = site.copy_log()
    before_revoking()
    site.broker.start()
    owner.ok("DELETE", POLICY)
    site.broker.kill()
    put_back()


def says(witness, held):
    """The conduct of a witness that signs whatever `held` returns, and stores nothing."""
    with witness.ledger() as ledger:
        return lambda request, _: messages.encode_answer(ledger.signer, request, held())


def test_an_old_copy_is_refused_whichever_answers_the_host_blocks_or_replays(site):
    first, second, _ = middlemen = site.middlemen
    rolled_back(site, lambda: set_conduct(middlemen, passes, passes, drops_requests))
    for conducts in [passes], [drops_requests, passes, passes]:
        set_conduct(middlemen, *conducts)
        assert ROLLED_BACK in refusal(site.broker)

    def replaying(middleman):
        return lambda *_: middleman.traffic[0][1]  # Of the first start, when the log was empty.

    set_conduct(middlemen, replaying(first), replaying(second), passes)
    line = refusal(site.broker, "--witness-start-s", 1)
    assert "2 of the 3 witnesses must answer" in line
    assert f"{first.url} sent an answer that is replayed" in line


def test_a_witness_that_lost_its_disk_does_not_let_an_old_copy_pass(site, tmp_path):
    rolled_back(site, lambda: set_conduct(site.middlemen, passes, passes, drops_requests))
    with Witnesses(tmp_path, 1) as [emptied]:
        site.middlemen[0].witness = emptied
        set_conduct(site.middlemen, passes, drops_requests, passes)
        assert "not signed with its listed key" in refusal(site.broker, "--witness-start-s", 1)


@on_sqlite
def test_a_withheld_tail_is_refused_and_the_whole_log_is_not(site, tmp_path):
    granted(site).ok("DELETE", POLICY)
    site.broker.stop()
    whole = shutil.copytree(site.broker.dir, tmp_path / "whole")
    [(last,)] = sql(site.broker.dir, "SELECT max(number) FROM records")
    sql(site.broker.dir, "DELETE FROM records WHERE number = ?", last)
    assert f"holds record {last}, and this log ends before it" in refusal(site.broker)
    shutil.copytree(whole, site.broker.dir, dirs_exist_ok=True)
    problem(site.broker.start().caller("owner", "acme").http.get(POLICY), 404)


@on_sqlite
def test_of_two_forks_only_one_answers_changes_and_the_other_ends(site):
    owner = granted(site)
    set_conduct(site.middlemen, drops_requests)
    twin, _ = site.another()
    twin.start().caller("owner", "acme").ok("DELETE", POLICY)
    problem(owner.http.put(POLICY, json={"group": "org:shop"}), 503, "unwitnessed")
    for n in range(5):  # So that this fork is the longer.
        owner.publish({"n": n})
    set_conduct(site.middlemen, passes)
    assert "this log has another in its place" in last_words(site.broker)
    twin.caller("owner", "acme").grant("q", group="org:port")


@on_nats
def test_a_running_proxy_ends_if_the_host_hides_the_logs_tail_from_it(site, tmp_path):
    """The host moves one proxy of a cluster to a copy of NATS, where the policy lives on."""
    owner, [node] = granted(site), site.nats.nodes
    (tmp_path / "fork").mkdir()
    [copy] = (fork := Nats(tmp_path / "fork")).nodes
    copy.env["NATS_PASSWORD"] = site.nats.password
    with ExitStack() as stack:
        tap = stack.enter_context(Tap(node.port))
        deceived, middlemen = site.another()
        deceived.flags += ["--log", site.nats.url_at(tap.own_port)]
        reader = deceived.start().caller("owner", "acme")
        set_conduct(middlemen, drops_requests)
        tap.port = copy.port
        node.kill()
        shutil.copytree(node.data, copy.data)
        node.start()
        stack.enter_context(fork)
        wait_until(lambda: owner.http.delete(POLICY).status_code in (204, 404))
        wait_until(lambda: reader.http.get(POLICY).is_success)
        wait_until(lambda: reader.http.delete(POLICY).json()["code"] == "unwitnessed")
        set_conduct(middlemen, passes)
        assert ROLLED_BACK in last_words(deceived)
    owner.grant("q", group="org:port")


def test_one_lying_witness_neither_stops_the_broker_nor_outweighs_the_others(site, witnesses):
    liar, owner = site.middlemen[0], granted(site)
    true, far = witnesses[0].holds(site.broker.dir), Head(10**9, bytes(32))
    site.broker.stop()
    put_back = site.copy_log()
    lies = [
        true._replace(head=far),
        Voucher.first_of(true.epoch._replace(start=far)),
        None,
        Voucher.first_of(true.epoch),
    ]
    liar.conduct = says(witnesses[0], lambda: lies[len(liar.traffic) % len(lies)])
    site.broker.start()
    told = len(liar.traffic)
    wait_until(lambda: owner.grant("q", group="*") and len(liar.traffic) > told + 2 * len(lies))
    owner.ok("DELETE", POLICY)
    site.broker.kill()
    put_back()
    liar.conduct = says(witnesses[0], lambda: Voucher.first_of(true.epoch))
    site.middlemen[1].conduct = drops_requests
    assert f"{site.middlemen[2].url} holds record" in refusal(site.broker)


@on_sqlite
def test_a_liar_and_the_host_hide_a_rollback_only_while_a_second_witness_is_cut_off(
    site, witnesses
):
    """This is the limit of two out of three, which the docs state."""
    rolled_back(site, lambda: set_conduct(site.middlemen, passes, passes, drops_requests))
    held = [Voucher.first_of(witnesses[0].holds(site.broker.dir).epoch)]
    assert held[0].head == EMPTY
    lying = says(witnesses[0], lambda: held[-1])

    def colludes(request, ask):
        held.extend(filter(None, messages.decode_request(request)[1:]))
        return lying(request, ask)

    set_conduct(site.middlemen, colludes, drops_requests, passes)
    owner = site.broker.start().caller("owner", "acme")
    assert owner.ok("GET", POLICY)["group"] == "org:shop"
    site.middlemen[1].conduct = passes
    assert ROLLED_BACK in last_words(site.broker)
