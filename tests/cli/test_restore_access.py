"""What `restore` says of access, and `--keep-revocations`, on logs that real commands wrote."""

import asyncio
import json
import os
import shutil
import time
from contextlib import aclosing
from functools import partial

import pytest

from pubsub_policy.partners import read_partner
from pubsub_policy.policies import normalize
from pubsub_proxy.backup.newer_state import OpenLog, state_of
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.identity.invitations import Invitation
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log import entries
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.checkpoints import Checkpoint
from pubsub_proxy.log.high_water_mark import HighWaterMark
from pubsub_proxy.log.sqlite import SqliteStore, mark_of
from pubsub_proxy.state import (
    commands,
    credential_commands,
    erasures,
    org_blocks,
    partners,
    snapshot,
)
from pubsub_proxy.state.applying import apply_record
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.policies import PolicyWrite, delete_policy, put_policy
from pubsub_proxy.state.webhook_commands import delete_webhook, put_webhook
from pubsub_proxy.state.webhooks import Principal, StoredWebhook, Target
from pubsub_schemas.errors import Unauthenticated
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.limits import Limits
from support.in_process import run, summary
from support.logs import sql

PAGE_BYTES = 4096
ANN = Owner("acme", "ann")
PUBLISH = partial(commands.publish, ANN, commands.Publication(b"{}", 1))
ERASE = partial(erasures.erase, ANN, "e1", "[]")


def grant(policy_id, **terms):
    normal = normalize({"group": "*", **terms}, "acme", Limits())
    return partial(put_policy, ANN, policy_id, PolicyWrite(normal))


def withdraw(policy_id):
    return partial(delete_policy, ANN, policy_id)


def register(org, **document):
    return partial(partners.put_partner, ANN, org, read_partner(document, Limits()))


def block(name):
    return partial(commands.block, ANN, name)


def unblock(name):
    return partial(commands.unblock, ANN, name)


def with_log(path, work):
    async def opened():
        folder = Folder(path)
        async with aclosing(SqliteStore(folder.log)) as store:
            log, state = (
                Log(store, folder.log_keys()),
                await state_of(OpenLog(store, folder.log_keys())),
            )
            await log.load_checkpoint()
            while log.head_number < await log.look_ahead():
                await log.advance()
            return await work(log, state)

    return asyncio.run(opened())


def state_in(path):
    async def just_state(_, state):
        return state

    return with_log(path, just_state)


async def commit(log, state, command):
    pending = PendingRecord(log.head_number + 1, state.time_ns, time.time_ns(), lambda _: None)
    command(state, pending)
    apply_record(state, await log.append(pending.entries, pending.events, pending.level))


class Broker:
    """A broker's folder. Each command gets a record of its own."""

    def __init__(self, place):
        self.dir, self.backup, self.restored = place / "broker", place / "backup", place / "new"
        Folder(self.dir).fill()

    def write(self, *steps):
        """Returns the number of the last record."""

        async def write_all(log, state):
            for command in steps:
                await commit(log, state, command)
            return log.head_number

        return with_log(self.dir, write_all)

    def back_up(self, *steps):
        last = self.write(*steps)
        summary("backup", self.backup, "--dir", self.dir)
        return last

    def checkpoint(self, trim_through=None):
        async def write_it(log, state):
            await log.save_checkpoint(
                Checkpoint(log.head_number, log.head_digest, snapshot.capture(state))
            )
            if trim_through is not None:
                digest = (await log.read(trim_through))[0].digest.hex()
                fields = trim_through, digest, state.retention.last_event
                await commit(
                    log, state, lambda _, p: p.add(entries.Trimmed(p.time_ns, "", "", *fields))
                )
                await log.store.trim(trim_through)

        with_log(self.dir, write_it)

    def damage(self, number):
        sql(self.dir, "UPDATE records SET sealed = sealed || x'00' WHERE number = ?", number)

    def restore(self, *flags):
        keeping = "--keep-revocations", self.dir
        return run("restore", self.backup, "--dir", self.restored, *keeping, *flags)

    def restored_state(self):
        done = self.restore()
        assert done.status == 0, done.stderr
        return state_in(self.restored)

    def restored_despite(self, doubt):
        """Checks that the doubt stops a restore, and is named by one that is told to go on."""
        refused = self.restore()
        assert (refused.status, list(self.restored.iterdir())) == (1, [])
        assert doubt in refused.stderr
        assert "--allow-incomplete" in refused.stderr.splitlines()[-1]
        done = self.restore("--allow-incomplete")
        assert (done.status, doubt in done.stderr) == (0, True)
        return state_in(self.restored)


@pytest.fixture
def log(tmp_path):
    return Broker(tmp_path)


def credential(name, issued_at_s=None, org="acme", **more):
    return Credential(Identity(org, name), issued_at_s or time.time(), time.time() + 60, **more)


def is_admitted(state, caller):
    try:
        state.check_admitted(caller)
    except Unauthenticated:
        return False
    return True


def test_a_plain_restore_lists_what_it_grants_and_withholds_and_says_what_it_reopens(log):
    log.back_up(
        grant("p", group="org:port", fields=["lat"], since=None, until="2099-01-01"),
        grant("over", expires="2020-01-01"),
        register("shop", tags=["customer"], values={"ids": [7]}),
        register("rival", suspended=True),
        block("truck-7"),
        partial(org_blocks.block_org, Owner("ops", "me"), "spam"),
        PUBLISH,
        partial(erasures.erase, ANN, "e1", '[{"key":"driver","op":"eq","val":"Kim"}]'),
    )
    *listed, warning = run("restore", log.backup, "--dir", log.restored).stderr.splitlines()
    assert listed[1:] == [
        '  acme: policy p for org:port, until 2099-01-01, all history, fields ["lat"], all events',
        '  acme: partner shop with tags ["customer"], values {"ids":[7]}',
        "Withheld:",
        "  spam: the org is blocked",
        "  acme: partner rival is suspended",
        "  acme: truck-7 is blocked",
        "  acme: 1 erasure",
    ]
    assert "is open again, and a code that was used since can be used again" in warning


def test_a_dry_run_writes_nothing_and_lists_what_a_restore_cuts_short(log):
    long = [{"key": "note", "op": "eq", "val": "x" * 1000}]
    log.back_up(*(grant(f"p{n:02}", filter=long) for n in range(60)))
    log.write(withdraw("p00"))
    dry = log.restore("--dry-run")
    assert (dry.status, dry.stderr, log.restored.exists()) == (0, "", False)
    assert dry.stdout.count("x" * 1000) == 59
    assert "  acme: policy p00 is deleted\n" in dry.stdout
    real = log.restore()
    assert "  and 9 more, which --dry-run lists\n" in real.stderr
    assert "x" * 1000 not in real.stderr


def test_users_text_cannot_control_the_terminal_or_fake_a_line(log):
    hostile = "\x1b[2J\nWithheld:\u202e\x9b"
    terms = {"filter": [{"key": "a", "op": "eq", "val": hostile}], "fields": [hostile]}
    log.back_up(grant("a", **terms), grant("b"), register("shop", values={"ids": [hostile]}))
    log.write(grant("b", group="org:x"), grant("a", fields=[f"x{hostile}"]), block(hostile))
    for result in (log.restore("--dry-run"), log.restore()):
        printed = result.stdout + result.stderr
        assert printed.replace("\n", "").isprintable()
        assert printed.splitlines().count("Withheld:") == 1
        assert "\\u202e" in printed


def test_nothing_that_was_granted_or_lifted_after_the_backup_is_carried_over(log):
    last = log.back_up(
        grant("narrow", fields=["a"], since="2026-01-01T00:00:00Z"),
        register("shop", tags=["a"]),
        register("rival", suspended=True),
        block("thief"),
        partial(org_blocks.block_org, Owner("ops", "me"), "spam"),
    )
    log.write(
        grant("narrow", since=None),
        grant("new"),
        register("shop", tags=["a", "b"], since=None),
        register("mart"),
        register("rival", suspended=False),
        unblock("thief"),
        partial(org_blocks.unblock_org, Owner("ops", "me"), "spam"),
    )
    assert ":\n  nothing\nAll else" in log.restore().stderr
    assert sql(log.restored, "SELECT max(number) FROM records") == [(last,)]


def test_an_org_is_told_of_the_partners_whose_events_a_restore_keeps_out(log):
    log.back_up(register("shop"))
    log.write(register("mart"), register("*", suspended=True))
    listed = log.restore().stderr
    assert "acme: partner * is suspended\n" in listed
    assert "acme: it gets no events from mart until" in listed
    assert "events from shop" not in listed


def test_a_block_ends_the_credentials_that_it_ended_and_no_others(log):
    log.back_up(block("again"), unblock("again"), block("stays"))
    stolen = [credential(name) for name in ("again", "lifted", "blocked")]
    log.write(block("again"), unblock("again"), block("lifted"), unblock("lifted"))
    replacements = [
        credential(name, state_in(log.dir).time_ns / 1e9) for name in ("again", "lifted")
    ]
    log.write(block("blocked"), unblock("stays"), block("stays"), unblock("stays"), PUBLISH)
    state = log.restored_state()
    assert not any(is_admitted(state, each) for each in stolen)
    assert all(is_admitted(state, each) for each in replacements)
    assert not any(is_admitted(state, credential(name, 2e10)) for name in ("blocked", "stays"))
    assert (
        state.blocks("acme")["stays"].time_ns >= state_in(log.dir).blocks("acme")["stays"].time_ns
    )


def test_revoked_credentials_spent_and_dead_invitations_and_blocked_orgs_stay_so(log):
    def invitation(maker=None):
        return Invitation(Identity("acme", "app"), 3600, time.time(), 3600, maker)

    spent, revoked, unused, orphan = (
        invitation(),
        invitation(),
        invitation(),
        invitation(credential("bob")),
    )
    log.back_up(PUBLISH)
    log.write(
        partial(credential_commands.join, spent, "its key", time.time()),
        partial(credential_commands.revoke, Credential(Identity(*ANN), 0, 0, id="a"), revoked.id),
        block("bob"),
        partial(org_blocks.block_org, Owner("ops", "me"), "spam"),
    )
    state, newer = log.restored_state(), state_in(log.dir)

    def join(code):
        state.check_admitted(code.credential)  # As the log's writer does.
        pending = PendingRecord(0, state.time_ns, 0, lambda _: None)
        credential_commands.join(code, "another key", time.time(), state, pending)
        return pending.entries

    for dead in (spent, revoked, orphan):
        with pytest.raises(Unauthenticated):
            join(dead)
    assert join(unused)
    assert not is_admitted(state, credential("app", id=revoked.id))
    assert not is_admitted(state, credential("app", org="spam"))
    for table in ("credentials", "revocations", "org_blocks"):
        assert list(state.tables()[table].items()) == list(newer.tables()[table].items())
    assert summary("log", "verify", "--dir", log.restored)["Level"] == "2"


def test_a_log_that_is_trimmed_past_the_backup_gives_its_revocations(log):
    log.back_up(grant("gone"), grant("kept"), register("shop"), PUBLISH)
    log.write(withdraw("gone"), partial(partners.delete_partner, ANN, "shop"), block("thief"))
    last_event = log.write(PUBLISH)
    log.write(ERASE)
    log.checkpoint(trim_through=last_event)
    assert not state_in(log.dir).erasure_tables.count, "only its record has the erasure now"
    state = log.restored_state()
    assert (list(state.policies("acme")), state.all_partners()) == (["kept"], [])
    assert list(state.blocks("acme")) == ["thief"]
    assert state.erasure_tables.find("acme", "e1").through == state.retention.last_event


def test_an_erasure_whose_filter_is_trimmed_away_is_named(log):
    log.back_up(grant("gone"), PUBLISH)
    log.checkpoint(trim_through=log.write(ERASE, withdraw("gone")))
    state = log.restored_despite("no longer has the filter of erasure e1, by acme")
    assert not state.all_policies()


def test_an_erasure_of_only_earlier_events_hides_no_more_than_those(log):
    log.back_up(PUBLISH, ERASE, PUBLISH)
    log.write(PUBLISH)
    state = log.restored_state()
    assert state.erasure_tables.find("acme", "e1").through < state.retention.last_event


@pytest.mark.parametrize("is_missing", [False, True])
def test_the_records_after_a_damaged_one_count_and_that_one_is_named(log, is_missing):
    log.back_up(grant("a"), grant("b"), grant("c"))
    stolen = credential("truck")
    log.write(withdraw("a"))
    last = log.write(withdraw("b"), grant("d"), register("rival"), block("truck"))
    log.write(withdraw("d"), register("rival", suspended=True), unblock("truck"), withdraw("c"))
    for number in range(last - 3, last + 1):
        if is_missing:
            sql(log.dir, "DELETE FROM records WHERE number = ?", number)
        else:
            log.damage(number)
    state = log.restored_despite(f"its records {last - 3} to {last} cannot be read")
    assert list(state.policies("acme")) == ["b"]
    assert state.partner("acme", "rival").suspended
    assert not is_admitted(state, stolen)


def test_damage_that_the_backup_or_the_checkpoint_makes_up_for_is_no_doubt(log):
    log.back_up(grant("a"), grant("b"), grant("c"))
    withdrawn = log.write(withdraw("a"), PUBLISH) - 1
    log.checkpoint()
    log.write(withdraw("b"))
    shutil.copytree(log.dir, other := log.dir.with_name("other"))
    for number in (2, 3, withdrawn):
        log.damage(number)
    assert list(log.restored_state().policies("acme")) == ["c"]

    log.dir, log.restored = other, other.with_name("again")
    sql(log.dir, "UPDATE checkpoints SET sealed = x'00'")
    log.damage(2)
    assert list(log.restored_state().policies("acme")) == ["c"]


@pytest.mark.parametrize("is_writable", [True, False])
def test_a_log_that_has_lost_its_end_is_read_and_named(log, monkeypatch, is_writable):
    log.back_up(grant("a"), grant("b"))
    last = log.write(withdraw("a"))
    (mark := HighWaterMark(mark_of(Folder(log.dir).log))).write(last + 1)
    mark.flush()
    # No mode would keep root out.
    monkeypatch.setattr(os, "access", lambda _, mode: is_writable or mode != os.W_OK)
    assert list(log.restored_despite(f"lost the records after {last}").policies("acme")) == ["b"]


def test_a_log_of_another_history_is_named(log):
    log.write(grant("a"), grant("b"))
    shutil.copytree(log.dir, fork := log.dir.with_name("fork"))
    log.back_up(grant("c"), PUBLISH)
    log.dir = fork
    log.write(withdraw("a"))
    assert list(log.restored_despite("does not continue the backup's").policies("acme")) == ["b"]


def test_settings_and_keys_that_have_changed_are_named_until_they_are_copied(log):
    log.back_up(grant("a"))
    Folder(log.dir).config.write_text("anonymous = false")
    summary("log", "rotate", "--dir", log.dir)
    log.write(withdraw("a"))
    refusal = log.restore().stderr
    assert "config.toml has other values for anonymous" in refusal
    assert "keys/log.key differs" in refusal
    shutil.copytree(log.dir / "keys", log.restored / "keys")
    shutil.copy(log.dir / "config.toml", log.restored)
    assert not log.restored_state().all_policies()


def test_a_signing_key_that_was_removed_stays_out_of_backups_and_restores(log, tmp_path):
    log.back_up(grant("a"))
    Folder(log.dir).authority.unlink()
    refusal = log.restore()
    assert refusal.status == 1
    assert "keys/ca.pem was removed" in refusal.stderr

    log.backup = tmp_path / "later"
    log.back_up(grant("b"))
    restored = log.restore()
    assert restored.status == 0
    assert "codes that were made after the backup stay valid" in restored.stdout + restored.stderr
    assert not Folder(log.restored).authority.exists()
    assert Folder(log.restored).ca.read_bytes() == Folder(log.dir).ca.read_bytes()


def test_a_log_that_was_moved_out_of_its_folder_is_restored_in_place(log, tmp_path):
    Folder(log.dir).config.write_text("anonymous = true")
    log.back_up(grant("a"))
    log.write(withdraw("a"))
    log.restored, log.dir = log.dir, tmp_path / "aside"
    log.dir.mkdir()
    Folder(log.restored).log.rename(Folder(log.dir).log)
    assert not log.restored_state().all_policies()


def test_the_records_around_a_damaged_page_count(log):
    log.back_up(grant("a"), grant("b"))
    padding = partial(commands.publish, ANN, commands.Publication(b'{"a":"%s"}' % (b"x" * 900), 1))
    middle = log.write(withdraw("a"), *[padding] * 30)
    log.write(*[padding] * 30, withdraw("b"))
    [(sealed,)] = sql(log.dir, "SELECT sealed FROM records WHERE number = ?", middle)
    content = bytearray(Folder(log.dir).log.read_bytes())
    page = content.rindex(sealed) // PAGE_BYTES * PAGE_BYTES
    content[page : page + PAGE_BYTES] = bytes(PAGE_BYTES)
    Folder(log.dir).log.write_bytes(content)
    assert not log.restored_despite("cannot be read").all_policies()


def test_many_revocations_take_several_records(log):
    wide = [{"key": "id", "op": "in", "val": [f"{n:0100}" for n in range(4000)]}]
    last = log.back_up(*(grant(f"p{n}") for n in range(7)))
    log.write(*(grant(f"p{n}", filter=wide) for n in range(7)))
    filters = [
        json.loads(each.document)["filter"] for _, each in log.restored_state().all_policies()
    ]
    assert filters == [wide] * 7
    assert sql(log.restored, "SELECT max(number) FROM records") == [(last + 3,)]


def test_a_log_that_is_not_a_newer_one_of_the_same_broker_is_refused(log, tmp_path):
    log.write(grant("a"))
    shutil.copytree(log.dir, tmp_path / "older")
    log.back_up(withdraw("a"))
    Broker(tmp_path / "other").write(PUBLISH)
    for name, why in [
        ("older", "name a log that is newer"),
        ("other/broker", "another log"),
        ("typo", "no log"),
    ]:
        log.dir = tmp_path / name
        assert why in log.restore().error
    assert not (tmp_path / "typo").exists()
    assert run("restore", log.backup, "--dir", log.restored, "--allow-incomplete").status == 2


def hook(name, url="https://a.example/", groups=("ops",), credential="first", secret="drawn"):
    target, principal = (
        Target(url, None, None, None, None, 0),
        Principal(credential, groups, 0, 1, ""),
    )
    return partial(put_webhook, ANN, StoredWebhook(name, target, principal, secret), None)


def test_a_webhook_is_restored_only_if_it_would_still_send_the_same(tmp_path):
    broker = Broker(tmp_path)
    broker.back_up(*map(hook, ["renewed", "deleted", "moved", "promoted", "rekeyed"]))
    broker.write(
        hook("renewed", credential="second"),
        partial(delete_webhook, ANN, "deleted"),
        hook("moved", url="https://b.example/"),
        hook("promoted", groups=("finance", "ops"), secret="another"),
        partial(delete_webhook, ANN, "rekeyed"),
        hook("rekeyed", secret="another"),
        hook("new"),
    )
    done = broker.restore()
    assert "acme: webhook renewed of ann sends to a.example" in done.stderr + done.stdout
    assert list(state_in(broker.restored).webhooks.stored.of(ANN)) == ["renewed"]
