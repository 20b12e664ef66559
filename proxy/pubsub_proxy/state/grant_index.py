"""Finds the described policies that may be for a subscriber, without a look at any others."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

from pubsub_policy.audience import Audience
from pubsub_proxy.state.model import PartnerChanged, PolicyChanged, StoredPolicy

K = TypeVar("K")


class GrantIndex:
    """It parses nothing, so it may hold a policy whose `description` turns out to be null."""

    def __init__(self) -> None:
        # By audience, by the publishing org, and by id.
        self._described: dict[Audience, dict[str, dict[str, StoredPolicy]]] = {}
        self._registrars: dict[str, dict[str, None]] = {}  # By partner: the orgs that list it.

    def publishers_for(self, audience: Audience) -> Iterable[str]:
        return self._described.get(audience, ())

    def registrars_of(self, org: str) -> Iterable[str]:
        return self._registrars.get(org, ())

    def policies(self, publisher: str, audience: Audience) -> list[StoredPolicy]:
        return list(self._described.get(audience, {}).get(publisher, {}).values())

    def follow(self, change: PolicyChanged | PartnerChanged) -> None:
        org = change.org
        if isinstance(change, PartnerChanged):
            if change.new is None:
                _remove(self._registrars, change.id, org)
            else:
                self._registrars.setdefault(change.id, {})[org] = None
            return
        old, new = change.old, change.new
        if old is not None and old.may_have("description"):
            _remove(by_org := self._described[old.audience], org, old.id)
            if not by_org:
                del self._described[old.audience]
        if new is not None and new.may_have("description"):
            self._described.setdefault(new.audience, {}).setdefault(org, {})[new.id] = new


def _remove(outer: dict[K, dict[str, Any]], key: K, inner_key: str) -> None:
    del outer[key][inner_key]
    if not outer[key]:
        del outer[key]
