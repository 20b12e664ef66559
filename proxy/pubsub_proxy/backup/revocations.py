"""Works out the entries that take from a backup's state all that a newer state no longer grants.

It compares states, row by row, since the entries in between may be trimmed or damaged. The result
grants only what both do, so nothing that was granted after the backup is carried over.

Every part of `State` is either in RULES or in NOT_ACCESS, which a test checks.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from pubsub_policy.partners import DEFAULT_ENTRY
from pubsub_proxy.backup import intersections
from pubsub_proxy.log import entries, levels
from pubsub_proxy.log.entries import TICK_NS, Entry
from pubsub_proxy.state import feature_level
from pubsub_proxy.state.credentials import IssuedCredential, Revocation
from pubsub_proxy.state.model import (
    LISTED_PREFIX,
    Block,
    OrgBlock,
    StoredErasure,
    StoredPartner,
    StoredPolicy,
)
from pubsub_proxy.state.state import State
from pubsub_proxy.state.webhooks import StoredWebhook


class Kept(NamedTuple):
    """One revocation that is carried over."""

    org: str  # The one that it concerns.
    text: str  # What it does, for the operator.
    entries: list[Entry]
    level: int = levels.FIRST  # What a policy in it needs.


class _Context(NamedTuple):
    org: str
    name: str  # Empty unless the table is an identity's.
    backup: State
    newer: State
    time_ns: int  # For entries whose own time the newer state does not have.


def revocations(backup: State, newer: State, time_ns: int) -> list[Kept]:
    found: list[Kept] = []
    for name, rule in RULES.items():
        ours, theirs = backup.tables()[name], newer.tables()[name]
        for key in sorted({key for each in (ours, theirs) for key, _ in each.items()}):
            org, identity = (key, "") if isinstance(key, str) else key
            context = _Context(org, identity, backup, newer, time_ns)
            olds, news = ours.of(key), theirs.of(key)
            for row_id in sorted(olds.keys() | news.keys()):
                if (old := olds.get(row_id)) != (new := news.get(row_id)):
                    found += rule(context, old, new)
    return found


def in_order(entries: list[Entry], after_ns: int) -> Iterator[Entry]:
    """In order of time, and each later than the one before, as the log demands.

    A block keeps its time where it can, since that decides which credentials it has ended.
    """
    for entry in sorted(entries, key=lambda e: e.time_ns):
        after_ns = max(entry.time_ns, after_ns + TICK_NS)
        yield replace(entry, time_ns=after_ns)


def _policy(at: _Context, old: StoredPolicy | None, new: StoredPolicy | None) -> Iterator[Kept]:
    if old is None:
        return
    both = new and intersections.of_policies(at.org, old, new)
    if both is None:
        text = f"policy {old.id} is deleted"
        if new is not None:
            text += ", as its two versions cannot be combined; the newer is " + new.document
        elif old.id.startswith(LISTED_PREFIX):
            text += ", but comes back at the next start if config.toml lists it"
        yield Kept(at.org, text, [entries.PolicyDeleted(at.time_ns, at.org, "", old.id)])
    elif both != old:
        level = feature_level.of_policy(json.loads(both.document))
        put = entries.PolicyPut(at.time_ns, at.org, "", *both)
        yield Kept(at.org, f"policy {old.id} is narrowed", [put], level)


def _partner(at: _Context, old: StoredPartner | None, new: StoredPartner | None) -> Iterator[Kept]:
    both = intersections.of_partners(old, new, at.time_ns)
    if both is not None and both != old:
        change = "suspended" if both.suspended and not (old and old.suspended) else "narrowed"
        put = entries.PartnerPut(at.time_ns, at.org, "", *both)
        yield Kept(at.org, f"partner {both.id} is {change}", [put])
    elif both is None and old is not None:
        deleted = entries.PartnerDeleted(at.time_ns, at.org, "", old.id)
        yield Kept(at.org, f"partner {old.id} is deleted", [deleted])
    is_closed = any(each.suspends_unregistered(at.org) for each in (at.backup, at.newer))
    if both is None and is_closed and (lost := old or new) and lost.id != DEFAULT_ENTRY:
        yield Kept(
            at.org, f"it gets no events from {lost.id} until it registers that org again", []
        )


def _erasure(at: _Context, old: StoredErasure | None, new: StoredErasure | None) -> Iterator[Kept]:
    if old is None and new is not None:
        # The positions after the backup's last event will go to new events, which it must not hide.
        through = min(new.through, at.backup.retention.last_event)
        if through > at.backup.retention.log_start.position:
            erased = entries.Erased(at.time_ns, at.org, "", new.id, new.filter, through)
            yield Kept(at.org, f"erasure {new.id} hides its events", [erased])


def _block(at: _Context, old: Block | None, new: Block | None) -> Iterator[Kept]:
    if new is None:
        return
    stays_blocked = not new.lifted or (old is not None and not old.lifted)
    if old is None or new.time_ns > old.time_ns or (old.lifted and stays_blocked):
        blocked = entries.Blocked(new.time_ns, at.org, new.by, new.id)
        if stays_blocked:
            yield Kept(at.org, f"{new.id} is blocked", [blocked])
        else:
            text = f"the credentials of {new.id} from before its lifted block are refused"
            yield Kept(at.org, text, [blocked, entries.Unblocked(new.time_ns, at.org, "", new.id)])


def _org_block(_: _Context, old: OrgBlock | None, new: OrgBlock | None) -> Iterator[Kept]:
    if old is None and new is not None:
        org, _slash, name = new.by.partition("/")
        yield Kept(
            new.id, "the org is blocked", [entries.OrgBlocked(new.time_ns, org, name, new.id)]
        )


def _revocation(at: _Context, old: Revocation | None, new: Revocation | None) -> Iterator[Kept]:
    if old is None and new is not None:
        revoked = entries.CredentialRevoked(new.time_ns, at.org, new.by, new.id, new.charged_to)
        yield Kept(at.org, f"credential {new.id} is revoked", [revoked])


def _invitation(
    at: _Context, old: IssuedCredential | None, new: IssuedCredential | None
) -> Iterator[Kept]:
    """A certificate is valid without its row, which only keeps its invitation from a second use."""
    if old is None and new is not None and new.key is not None:
        terms = new.id, new.rights, new.inviter, new.key, new.issued_at_s
        used = entries.CredentialIssued(at.time_ns, at.org, new.name, *terms)
        yield Kept(at.org, f"the invitation of {new.name} is used up", [used])


def _webhook(at: _Context, old: StoredWebhook | None, new: StoredWebhook | None) -> Iterator[Kept]:
    """One that was only put again with a newer credential goes on under the backup's.

    That has the same groups, or the secret would differ.
    """
    if old is None:
        return
    if new is None or (new.target, new.secret) != (old.target, old.secret):
        text = f"webhook {old.id} of {at.name} is deleted"
        text += "" if new is None else ", as it was changed later; its owner must put it again"
        yield Kept(at.org, text, [entries.WebhookDeleted(at.time_ns, at.org, at.name, old.id)])


# By the table's name in `State.tables`. Each is given the two versions of a row that differs.
RULES: dict[str, Callable[[_Context, Any, Any], Iterator[Kept]]] = {
    "policies": _policy,
    "partners": _partner,
    "erasures": _erasure,
    "blocks": _block,
    "org_blocks": _org_block,
    "revocations": _revocation,
    "credentials": _invitation,
    "webhooks": _webhook,
}

# The other tables and attributes of the state, and why going back on them opens nothing.
NOT_ACCESS = {
    **dict.fromkeys(["subscriptions", "consumers", "leases"], "They select from what is granted."),
    **dict.fromkeys(["audits", "addressing", "renewals"], "They only record what happened."),
    **dict.fromkeys(["dedup", "id_windows"], "They only keep an event from being stored twice."),
    **dict.fromkeys(["grant_index", "_policy_bounds", "renewals_bytes"], "They are derived."),
    "charges": "It is derived from the revocations.",
    **dict.fromkeys(["time_ns", "retention"], "They describe the log."),
    **dict.fromkeys(["mqtt_sessions", "sessions", "session_subscriptions"], "They select too."),
    "unreleased_ids": "They only tell repeats, and every restore releases them.",
    "retained": "It only says where in the log to look.",
    "webhook_progress": "Going back on it only repeats events, under the rules of now.",
    "indexes": "They change speed, and no answer.",
    "matchers": "A matcher is trusted for its key, not for being listed.",
    **dict.fromkeys(["limits", "_renewals_max"], "They are settings."),
}
