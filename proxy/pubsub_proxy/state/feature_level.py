"""When the log's feature level rises, and which level a filter or policy needs. See `log.levels`.

A matcher of the first release cannot parse the forms of time, shape and view that came with level
2. It drops its link on meeting one, again after each reconnect, so one org's policy would stop
delivery to every org on its proxy. It would also ignore `expires` and `delay_s`. Hence a log of
level 1 must hold none of them.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from pubsub_policy.audience import is_of_partners
from pubsub_proxy.log import levels
from pubsub_proxy.log.chain import Log
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_schemas import strict_json
from pubsub_schemas.errors import Conflict
from pubsub_schemas.filters import PARTNER_REF
from pubsub_schemas.meter import UNMETERED, Meter
from pubsub_schemas.paths import TOPIC_KEY
from pubsub_schemas.values import CONVERSIONS

# The times that level 1 reads: RFC 3339, with the offset optional.
_FULL_TIME = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)?")
# A filter that needs level 2 has one of these in its compact JSON, so most are not parsed again.
# The last is in any coordinate just past 90 or 180 degrees, unless that is text read as a number.
_MARKERS = (
    *(TOPIC_KEY, '"as":"time"', '"as":"number"', '"Feature', '"GeometryCollection"', '"crs"'),
    "0.00000",
)


def range_for_next_record(log: Log) -> tuple[int, int]:
    """The lowest and the highest level that the next record may have."""
    if not log.store.shared:
        # No other proxy reads this log, so the first write that needs a higher level raises it.
        # Until then, an earlier release can still open the log.
        return log.level, levels.LATEST
    # Every proxy appends a record when it starts, so no older one is serving an empty log.
    level = log.level if log.head_number else levels.LATEST
    return level, level


def raise_to(level: int, _: State, pending: PendingRecord) -> tuple[int, int]:
    """The operator's command. Returns the log's level before and after."""
    before = pending.level
    if level > levels.LATEST:
        problem = f"this proxy's release reads only up to level {levels.LATEST}"
        fix = "upgrade every proxy first"
        raise Conflict(problem, fix, field="level", code="level_out_of_range")
    if level < before:
        problem = f"the log has level {before}, and that cannot be lowered"
        fix = "restore an earlier backup to go back"
        raise Conflict(problem, fix, field="level", code="level_out_of_range")
    if level > before:
        pending.require("")
        pending.level = level
    return before, level


def of_filter(text: str, meter: Meter = UNMETERED) -> int:
    """`text` is a valid filter, as compact JSON."""
    may_be_new = any(marker in text for marker in _MARKERS)
    return 2 if may_be_new and _has_new_form(strict_json.loads(text, meter=meter)) else 1


def of_policy(normal: dict[str, Any]) -> int:
    """`normal` is from `pubsub_policy.policies.normalize`."""
    has_new_time = _is_new_time(normal.get("since")) or _is_new_time(normal.get("until"))
    has_new_field = not normal.keys().isdisjoint(["expires", "delay_s", "description"])
    has_new_view = any(isinstance(e, dict) or e == TOPIC_KEY for e in normal.get("fields", []))
    if has_new_time or has_new_field or has_new_view or _has_new_form(normal.get("filter", [])):
        return 2
    return of_audiences([normal["group"]])


def of_audiences(audiences: Iterable[str]) -> int:
    return 2 if any(map(is_of_partners, audiences)) else 1


def _has_new_form(constraints: list[dict[str, Any]]) -> bool:
    return any(map(_is_new_constraint, constraints))


def _is_new_constraint(constraint: dict[str, Any]) -> bool:
    if "not" in constraint:
        return _has_new_form(constraint["not"])
    if "or" in constraint:
        return any(map(_has_new_form, constraint["or"]))
    if constraint.get("ref", "").startswith(PARTNER_REF):
        return True
    key = constraint["key"]
    if TOPIC_KEY in (key.values() if isinstance(key, dict) else [key]):
        return True
    op, val = constraint["op"].lower(), constraint.get("val", [])
    if op == "any":
        return _has_new_form(val)
    if op == "within":
        return _is_new_shape(val)
    values = val if isinstance(val, list) else [val]
    return constraint.get("as") == "time" and any(map(_is_new_time, values))


def _is_new_time(value: object) -> bool:
    return isinstance(value, str) and not _FULL_TIME.fullmatch(value)


def _is_new_shape(shape: dict[str, Any]) -> bool:
    if "type" in shape:
        is_bare = shape["type"] in ("Polygon", "MultiPolygon") and "crs" not in shape
        return not is_bare or _overshoots(shape["coordinates"])
    if "bbox" in shape:
        return _overshoots([shape["bbox"][:2], shape["bbox"][2:]])
    return _overshoots(shape["center"])


def _overshoots(points: list[Any]) -> bool:
    """Level 2 forgives a coordinate that is slightly out of range. `points` may be nested."""
    if isinstance(points[0], list):
        return any(map(_overshoots, points))
    lon, lat = map(CONVERSIONS["number"], points[:2])
    return bool(abs(lon) > 180 or abs(lat) > 90)
