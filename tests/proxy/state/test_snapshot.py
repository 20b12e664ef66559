"""A checkpoint and its tail must give the very state that the whole log does."""

import asyncio
import random
from collections import deque
from contextlib import aclosing, suppress
from functools import partial

import pytest

from pubsub_policy.partners import read_partner
from pubsub_proxy.app.settings import Settings
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.identity.invitations import Invitation
from pubsub_proxy.ingest.event_ids import read_ids
from pubsub_proxy.log import entries
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.checkpoints import Checkpoint, open_checkpoint, seal_checkpoint
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.sealing import LogDamaged
from pubsub_proxy.log.sqlite import SqliteStore
from pubsub_proxy.state import (
    commands,
    credential_commands,
    log_time,
    mqtt_publishing,
    publishing_by_id,
    publishing_messages,
    snapshot,
    webhook_commands,
)
from pubsub_proxy.state import mqtt_session_commands as mqtt
from pubsub_proxy.state.erasures import erase
from pubsub_proxy.state.follower import LogFollower
from pubsub_proxy.state.id_windows import IdWindow
from pubsub_proxy.state.indexes import delete_index, put_index
from pubsub_proxy.state.model import StoredIndex
from pubsub_proxy.state.mqtt_sessions import SessionSubscription
from pubsub_proxy.state.org_blocks import block_org, unblock_org
from pubsub_proxy.state.partners import delete_partner, put_partner
from pubsub_proxy.state.policies import PolicyWrite, delete_policy, put_policy
from pubsub_proxy.state.state import State
from pubsub_proxy.state.webhooks import Principal, StoredWebhook, Target
from pubsub_proxy.state.writer import LogWriter
from pubsub_schemas.errors import BrokerError
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.meter import UNMETERED
from pubsub_schemas.requests import SubscriptionRequest
from support.clock import following

KEYS = LogKeys.generate()
SETTINGS = Settings(
    max_ids=3,
    max_audit_renewals=2,
    max_audit_entries=5,
    max_audit_to_entries=3,
    retention_bytes=256 * 1024,
)
# What is not a function of the log alone.
LOCAL = {
    "_over_share",
    "_policy_bounds",
    "_swept_ns",
    "_text_of",
    "tail_weight",
    "checkpoint_number",
    "checkpoint_size",
}


def plain(value):
    """Everything in it, so that a table which is added to the state and forgotten here fails."""
    if isinstance(value, IdWindow):
        return value.oldest_first()
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items() if key not in LOCAL}
    if isinstance(value, list | tuple | deque):
        return [type(value), *map(plain, value)]
    return (
        plain(vars(value)) if hasattr(value, "__dict__") and not isinstance(value, str) else value
    )


def any_command(rng):
    owner, name = Owner(rng.choice("ab"), rng.choice("xy")), rng.choice("123")
    large = f'[{{"key":"k","op":"eq","val":"{"é" * rng.choice([1, 100_000])}"}}]'
    events = commands.Publication(b'{"x":"%b"}' % (b"x" * 9000), 1, None, name, "f")
    subscription = SubscriptionRequest(name, large, True, 1.5)
    hold = [(*owner, "consumer", name)]

    lines = b'{"n":%d}\n{"n":%d}' % (rng.randrange(4), rng.randrange(4))
    ids = read_ids(lines, ("n",), b"", SETTINGS.max_ids, UNMETERED)
    with_ids = commands.Publication(lines, 2, None, str(rng.random()), "f")

    invited = Invitation(Identity(*owner, frozenset(name)), 60, 1.5, 60, nonce=name)

    holder, progress = mqtt.Holder(owner, "client", "proxy/1"), mqtt.Progress(2**30, 1, 2**31)
    topic_filter = SessionSubscription(name, "+id", "[]", True, 1, False, True, 7, 2**25, 1)

    def forget(state, pending):
        tables = state.credentials.issued, state.credentials.revoked
        rows = credential_commands.Rows(*(t.of(owner.org).snapshot()[:1] for t in tables))
        credential_commands.forget(owner.org, rows, state, pending)

    target = Target("https://a.example", rng.choice([None, name]), None, None, None, 0.5)
    webhook = StoredWebhook(name, target, Principal("id", [name], 1.5, 2.5, "ca"), "secret")

    def report_webhook(state, pending):
        stored = state.webhooks.stored.find(owner, name) or webhook
        report = webhook_commands.Report(owner, stored, pending.position, rng.choice([None, "no"]))
        webhook_commands.store_reports(owner.org, [report], state, pending)

    def entry(kind, *fields):
        return lambda _, pending: pending.add(kind(pending.time_ns, "", "", *fields))

    def trim(state, pending):
        for number, digest, last_event in state.retention.expired(pending.now_ns)[-1:]:
            entry(entries.Trimmed, number, digest.hex(), last_event)(state, pending)

    def run_ahead(_, pending):
        pending.add(entries.MatcherSet(pending.time_ns + 10**15, "", "", name, "active"))

    return rng.choice([
        run_ahead,
        *[partial(mqtt.connect, holder, name == "1", rng.choice([0, 60, 60]))] * 2,
        partial(mqtt.subscribe, holder, [topic_filter], []),
        partial(mqtt.subscribe, holder, [], [name]),
        partial(mqtt_publishing.publish_once, holder, [rng.randint(1, 3)], [(b"{}", None)]),
        partial(mqtt_publishing.release, holder, [rng.randint(1, 3)]),
        partial(mqtt.disconnect, holder, progress, rng.choice([0, 60])),
        partial(log_time.rewind, 0),
        partial(commands.publish, owner, events._replace(key=str(rng.random()))),
        partial(commands.publish, owner, commands.Publication(b"{}", 1, ["*", f"org:{name}"])),
        *[partial(publishing_by_id.publish, owner, with_ids, ids)] * 3,
        partial(publishing_by_id.delete_window, owner, owner.name),
        partial(publishing_messages.publish, owner, [(b"{}", None), (b"{}", f"é/{name}")]),
        partial(put_partner, owner, name, read_partner({"tags": [name]}, SETTINGS)),
        partial(put_partner, owner, name, read_partner({"suspended": name == "1"}, SETTINGS)),
        partial(delete_partner, owner, name),
        partial(erase, owner, str(rng.random()), "[]"),
        partial(put_policy, owner, name, PolicyWrite({"group": "*", "description": owner.name})),
        partial(commands.put_subscription, owner, name, subscription, level=1),
        partial(commands.delete_subscription, owner, name),
        partial(put_policy, owner, name, PolicyWrite({"group": rng.choice(["*", "g"])})),
        partial(delete_policy, owner, name),
        partial(commands.block, owner, name),
        partial(commands.unblock, owner, name),
        partial(block_org, owner, name),
        partial(unblock_org, owner, name),
        partial(commands.acknowledge, owner, name, rng.randrange(2**50)),
        partial(commands.delete_consumer, owner, name),
        partial(put_index, owner, StoredIndex(name, owner.name)),
        partial(delete_index, owner, name),
        *[partial(webhook_commands.put_webhook, owner, webhook, rng.choice([None, 7]))] * 2,
        partial(webhook_commands.delete_webhook, owner, name),
        *[report_webhook] * 2,
        entry(entries.LeasesChanged, name, *rng.sample([hold, []], 2)),
        entry(entries.MatcherSet, name, rng.choice(["active", "leaving"])),
        trim,
        partial(credential_commands.invite, owner, invited),
        partial(credential_commands.join, invited, "key", 2.5),
        partial(credential_commands.renew, invited.credential, rng.random() * 10),
        partial(credential_commands.revoke, Credential(Identity(*owner), 0, 0, id="a"), invited.id),
        forget,
    ])  # fmt: skip


@pytest.mark.parametrize("seed", range(2))
def test_a_restored_state_equals_the_one_that_never_stopped(tmp_path, seed):
    async def main():
        rng = random.Random(seed)
        async with aclosing(SqliteStore(tmp_path / "log.sqlite")) as store:
            log, state = Log(store, KEYS), State(SETTINGS)
            log_writer = LogWriter(log, state, clock := following(lambda: 0))
            writing = asyncio.create_task(log_writer.run())
            for step in range(200):
                with suppress(BrokerError):
                    await log_writer.submit(any_command(rng), None)
                if step % 40 == 30:
                    contents = snapshot.capture(state)
                    await log.save_checkpoint(
                        Checkpoint(log.head_number, log.head_digest, contents)
                    )
                    await store.trim(log.head_number - 1)
                elif step % 10 == 0:
                    restored = State(SETTINGS)
                    await LogFollower(Log(store, KEYS), restored, clock).restore()
                    assert plain(restored) == plain(state)
            writing.cancel()

    asyncio.run(main())


DAMAGE = {
    "part 3 of the log is missing": lambda parts, _: parts[:-1],
    "part 2 of the log is altered": lambda parts, _: [parts[0], parts[2], parts[1]],
    "part 2 of the log does not follow": lambda parts, other: [parts[0], *other[1:]],
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_damaged_checkpoint_is_named(words):
    parts, other = (seal_checkpoint(KEYS, Checkpoint(7, b"hash", [b"a", b"b"])) for _ in "12")
    assert open_checkpoint(KEYS, parts) == (7, b"hash", [b"a", b"b"])
    with pytest.raises(LogDamaged, match=words):
        open_checkpoint(KEYS, DAMAGE[words](parts, other))
