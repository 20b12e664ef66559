"""What the role `grant` allows: reading and changing the org's policies."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from pubsub_policy.audience import Audience, is_of_partners, sole_org
from pubsub_policy.policies import read_policy
from pubsub_policy.policy_warnings import policy_warnings
from pubsub_proxy.base.workers import Worker
from pubsub_proxy.identity.mapping import may_state_any_group
from pubsub_proxy.service.roles import Role
from pubsub_proxy.state.model import LISTED_PREFIX, StoredPolicy
from pubsub_proxy.state.policies import PolicyWrite, delete_policy, put_policy
from pubsub_proxy.state.preconditions import Guard, Precondition, guarded, policy_etag
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import Page, page_of
from pubsub_proxy.state.writer import Command
from pubsub_schemas import strict_json
from pubsub_schemas.errors import Forbidden
from pubsub_schemas.filter_warnings import DocumentWarning
from pubsub_schemas.identity import check_name
from pubsub_schemas.meter import metered
from pubsub_schemas.times import parse_time

T = TypeVar("T")


class Grantor(Role):
    ROLE = "grant"

    async def policies(self) -> list[StoredPolicy]:
        return await self._read(lambda state: state.policies(self._owner.org).snapshot())

    def policies_for(self, org: str, after: str, limit: int, worker: Worker) -> Page[StoredPolicy]:
        """Those whose group can include anyone in that org, whatever their filters and times.

        A suspension is left aside too, so that the list shows what lifting it would bring back.
        """
        own_org = self._owner.org

        def query(state: State) -> tuple[list[StoredPolicy], dict[Audience, str | None]]:
            entry = state.partner_tables.find(own_org, org)
            return state.policies(own_org).snapshot(), entry.audiences(own_org) if entry else {}

        def can_include(audience: Audience) -> bool:
            return (
                audience in as_partner
                if is_of_partners(audience)
                else sole_org(audience) in (org, None)
            )

        check_name(org, "org")
        policies, as_partner = worker.wait(self._read(query))
        found = [each for each in metered(policies, worker, 4) if can_include(each.audience)]
        return page_of(found, after, limit, worker)

    async def get(self, policy_id: str) -> StoredPolicy:
        return await self._read(lambda state: state.policy(self._owner.org, policy_id))

    def put(
        self, policy_id: str, document: Any, preconditions: Sequence[Precondition], worker: Worker
    ) -> tuple[StoredPolicy, bool, Iterable[DocumentWarning]]:
        """Returns the stored policy, whether it is new, and warnings about it."""
        org, settings = self._owner.org, self._broker.settings

        def etag_if_any(state: State) -> str | None:
            found = state.policy_tables.find(org, policy_id)
            return None if found is None else policy_etag(found)

        normal, policy = read_policy(document, org, settings, meter=worker)
        write, guard = PolicyWrite(normal, worker), Guard("policy", etag_if_any, preconditions)
        if old := worker.wait(self._as_last_read(check_editable(policy_id))):
            write.edit_of(old, worker)
        command = partial(put_policy, self._owner, policy_id, write)
        stored, is_new = worker.wait(self._write_guarded(guard, command))
        if "since" not in normal:  # The command has filled it in.
            since = strict_json.loads(stored.document, meter=worker)["since"]
            policy = policy._replace(since_ns=parse_time(since))
        may_state = partial(may_state_any_group, settings)
        warnings = policy_warnings(document, policy, may_state, now_ns=time.time_ns())
        return stored, is_new, warnings

    async def delete(self, policy_id: str, preconditions: Sequence[Precondition] = ()) -> None:
        """A missing policy is NotFound whatever the preconditions (RFC 9110, 13.2.1)."""

        def etag(state: State) -> str:
            return policy_etag(state.policy(self._owner.org, policy_id))

        command = partial(delete_policy, self._owner, check_editable(policy_id))
        await self._write_guarded(Guard("policy", etag, preconditions), command)

    async def _as_last_read(self, policy_id: str) -> StoredPolicy | None:
        """With no read barrier, so another proxy may have changed it."""
        return self._broker.state.policy_tables.find(self._owner.org, policy_id)

    async def _write_guarded(self, guard: Guard, command: Command[T]) -> T:
        return await self._broker.write_policy(self._credential, partial(guarded, [guard], command))


def check_editable(policy_id: str) -> str:
    if policy_id.startswith(LISTED_PREFIX):
        fix = "ask its operator to change it"
        raise Forbidden("this policy is from the broker's settings", fix)
    return policy_id
