"""Erasing events, which takes the roles `admin` and `grant` together."""

from __future__ import annotations

from functools import partial
from typing import Any

from pubsub_proxy.base.workers import Worker
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.service.ids import new_id
from pubsub_proxy.service.roles import Backend, Role
from pubsub_proxy.state.erasures import erase
from pubsub_schemas import strict_json
from pubsub_schemas.documents import check_object
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.filter_warnings import filter_warnings, warnings_field
from pubsub_schemas.times import format_time


class Eraser(Role):
    ROLE = "admin"

    def __init__(self, backend: Backend, credential: Credential) -> None:
        super().__init__(backend, credential)
        credential.require("grant")

    def erase(self, document: Any, worker: Worker) -> dict[str, Any]:
        """The result has no count of events, which would let a filter probe their content."""
        written = check_object(document, "", ["filter"])["filter"]
        constraints = parse_filter(written, self._broker.settings, meter=worker)
        text = strict_json.dumps(written, meter=worker)
        command = partial(erase, self._owner, erasure_id := new_id(), text)
        time_ns = worker.wait(self._broker.write_policy(self._credential, command))
        result = {"id": erasure_id, "time": format_time(time_ns), "by": self._owner.name}
        return result | warnings_field(filter_warnings(written, constraints))
