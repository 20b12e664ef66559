"""A draft: a policy that is explained as if it were saved, and is never stored."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from pubsub_policy.policies import read_policy
from pubsub_policy.policy_warnings import list_warnings, policy_warnings
from pubsub_proxy.identity.mapping import may_state_any_group
from pubsub_proxy.service.policies import check_editable
from pubsub_proxy.service.settings import ServiceSettings
from pubsub_proxy.state.model import StoredPolicy
from pubsub_schemas import strict_json
from pubsub_schemas.documents import member, take_answer_fields
from pubsub_schemas.filter_warnings import WARNINGS_MAX, DocumentWarning
from pubsub_schemas.meter import Meter, metered
from pubsub_schemas.paths import Event
from pubsub_schemas.requests import check_id
from pubsub_schemas.times import format_time

_PLACE = "policy"
_NO_ID = "(draft)"  # No stored policy can have this id.


class Draft:
    """Takes what a PUT of a policy takes, and refuses what that refuses for its content."""

    def __init__(
        self, document: Any, org: str, settings: ServiceSettings, now_ns: int, meter: Meter
    ) -> None:
        take_answer_fields(document)
        policy_id = _NO_ID
        if isinstance(document, dict) and "id" in document:
            given = document.pop("id")
            check_editable(str(given))
            policy_id = check_id(given, member(_PLACE, "id"))
        normal, policy = read_policy(document, org, settings, _PLACE, meter)
        text = strict_json.dumps({"since": format_time(now_ns), **normal}, meter=meter)
        self.stored = StoredPolicy(policy_id, policy.audience, text, "since" in normal)
        self._policy = policy if "since" in normal else policy._replace(since_ns=now_ns)
        self._document = document
        self._may_state_any_group = partial(may_state_any_group, settings)
        self._now_ns = now_ns

    def saved_among(self, policies: list[StoredPolicy], meter: Meter) -> list[StoredPolicy]:
        others = (each for each in metered(policies, meter) if each.id != self.stored.id)
        return [*others, self.stored]

    def warnings(self, event: Event) -> Iterator[DocumentWarning]:
        """Those that saving it would give, and any about a list that only the event shows."""
        on_saving = policy_warnings(
            self._document, self._policy, self._may_state_any_group, now_ns=self._now_ns
        )
        both = chain(list_warnings(self._policy, "fields", event), islice(on_saving, WARNINGS_MAX))
        for warning in dict.fromkeys(both):
            is_placed = warning.field.startswith(f"{_PLACE}[")  # As those of a bare list are.
            yield warning if is_placed else warning._replace(field=member(_PLACE, warning.field))
