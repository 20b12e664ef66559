"""The commands that change an org's policies. See `state.commands`."""

from __future__ import annotations

from typing import Any, NamedTuple

from pubsub_policy.audience import parse_audience
from pubsub_proxy.log import entries
from pubsub_proxy.state import feature_level, log_time
from pubsub_proxy.state.model import LISTED_PREFIX, StoredPolicy
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.quotas import reserve
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import Usage
from pubsub_schemas import strict_json
from pubsub_schemas.identity import Owner
from pubsub_schemas.meter import UNMETERED, Meter
from pubsub_schemas.times import format_time, parse_time


class _Edit(NamedTuple):
    old: StoredPolicy
    changed: set[str]  # The fields that differ.
    old_since: str | None
    old_expires_ns: int | None


class PolicyWrite:
    """A policy that is to be put. `normal` is from `pubsub_policy.policies.normalize`.

    Every org's writes wait for a command, and a filter may have megabytes. So this does the work
    that grows with them beforehand.
    """

    def __init__(self, normal: dict[str, Any], meter: Meter = UNMETERED) -> None:
        self.normal = normal
        self.level = feature_level.of_policy(normal)
        self._texts = {name: strict_json.dumps(each, meter=meter) for name, each in normal.items()}
        self._edit: _Edit | None = None

    def edit_of(self, old: StoredPolicy, meter: Meter = UNMETERED) -> _Edit:
        """It is remembered, so the command computes it only if another write has come between."""
        if self._edit is None or self._edit.old is not old:
            stored = strict_json.loads(old.document, meter=meter)
            since, expires_ns = stored["since"], parse_time(stored.get("expires"))
            if "since" not in self.normal and not old.since_given:
                del stored["since"]
            changed = stored.keys() ^ self.normal.keys()
            for name in stored.keys() & self.normal.keys():
                if _canonical(stored[name], meter) != _canonical(self.normal[name], meter):
                    changed.add(name)
            self._edit = _Edit(old, changed, since, expires_ns)
        return self._edit

    def document(self, default_since: str | None) -> str:
        texts = self._texts | {"since": self._texts.get("since", strict_json.dumps(default_since))}
        return "{" + ",".join([f'"{name}":{text}' for name, text in texts.items()]) + "}"


def put_policy(
    by: Owner, policy_id: str, write: PolicyWrite, state: State, pending: PendingRecord
) -> tuple[StoredPolicy, bool]:
    """The policy, and whether it is new."""
    pending.claim(("policies", by.org), [policy_id])
    table = state.policies(by.org)
    old = table.get(policy_id)
    edit = write.edit_of(old) if old else None
    if edit and not edit.changed:
        return edit.old, False
    document = write.document(_default_since(edit, pending.time_ns))
    audience, since_given = parse_audience(write.normal["group"], by.org), "since" in write.normal
    new = StoredPolicy(policy_id, audience, document, since_given)
    # A policy from the settings is exempt, since refusing it would keep the proxy from starting.
    if not policy_id.startswith(LISTED_PREFIX):
        log_time.check_unambiguous(lambda: sorted(new.stated_times_ns()), pending)
    growth = Usage.of([document]).plus(Usage.of([old.document] if old else []), -1)
    reserve("policies", by.org, table.usage, growth, state.limits.max_policies, state, pending)
    entry = entries.PolicyPut(pending.time_ns, *by, policy_id, audience, document, since_given)
    pending.add(entry, new.size, write.level)
    return new, old is None


def delete_policy(by: Owner, policy_id: str, state: State, pending: PendingRecord) -> None:
    pending.claim(("policies", by.org), [policy_id])
    state.policy(by.org, policy_id)
    pending.add(entries.PolicyDeleted(pending.time_ns, *by, policy_id))


def delete_unlisted_policies(
    listed: set[tuple[str, str]], state: State, pending: PendingRecord
) -> None:
    """Remove the policies from earlier settings that are not among these (org, id) pairs."""
    for org, policy in state.all_policies():
        if policy.id.startswith(LISTED_PREFIX) and (org, policy.id) not in listed:
            delete_policy(Owner(org, ""), policy.id, state, pending)


def _default_since(edit: _Edit | None, now_ns: int) -> str | None:
    """Now, so that no edit opens history by accident, unless the edit cannot open any.

    A subscriber that is behind, as one with a delay always is, misses the events before `since`.
    """
    if edit is not None and not edit.old.since_given:
        has_expired = edit.old_expires_ns is not None and edit.old_expires_ns <= now_ns
        if edit.changed <= ({"description"} if has_expired else {"description", "expires"}):
            return edit.old_since
    return format_time(now_ns)


def _canonical(value: object, meter: Meter) -> str:
    """Values are compared as text, since Python takes `true` for `1`."""
    return strict_json.dumps(value, sort_keys=True, meter=meter)
