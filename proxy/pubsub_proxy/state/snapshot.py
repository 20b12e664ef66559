"""The state as the contents of a checkpoint, and back.

A part is lines of JSON: a heading, `{"table", "key"}`, then its rows as lists, and so on. The names
of the tables and the order of their columns are part of the stored format.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import orjson

from pubsub_policy.audience import Audience
from pubsub_proxy.log.cursors import Mark
from pubsub_proxy.log.horizon import Horizon
from pubsub_proxy.log.rewinds import Rewind
from pubsub_proxy.state.history import Segment
from pubsub_proxy.state.model import (
    AuditEntry,
    Block,
    Consumer,
    Hold,
    MatcherState,
    StoredPolicy,
    Subscription,
)
from pubsub_proxy.state.receipts import Receipt
from pubsub_proxy.state.state import State
from pubsub_schemas.identity import Owner
from pubsub_schemas.limits import KIB

_PART_BYTES = 256 * KIB
_RECEIPT_BYTES = 256
_ITEM_BYTES = 256  # Beside an item's row: its owner's heading, or else the record that deletes it.

_Table = tuple[str, object, Sequence[object]]


def capture(state: State) -> Iterator[bytes]:
    """The state is copied at once. The parts are encoded as they are drawn, in any thread."""
    history, holds = state.history, state.holds
    segments = [(s.end, s.first_ns, s.last_ns, s.size, dict(s.by_org)) for s in history.segments]
    tables: list[_Table] = [
        ("log", None, [(state.time_ns, history.horizon, history.loose_bytes)]),
        ("segments", None, segments),
        ("matchers", None, list(state.matchers.items())),
        *(("holds", (p, holds.heard_ns[p]), list(held)) for p, held in holds.by_proxy.items()),
        *(("receipts", owner, list(each.items())) for owner, each in state.receipts.items()),
        *(("audit", org, list(trail.entries)) for org, trail in state.audits.items()),
    ]
    if history.rewinds:
        tables.append(("rewinds", None, history.rewinds))
    for name, shelves in state.shelves().items():
        tables += [(name, key, shelf.snapshot()) for key, shelf in shelves.items()]
    return _encode(tables)


def format_of(state: State) -> int:
    """The lowest format of checkpoint that can hold it. The table `rewinds` came with format 2."""
    return 2 if state.history.rewinds else 1


def estimated_size(state: State) -> int:
    """The room to keep for the next checkpoint, found without writing one."""
    size = state.receipts.count * _RECEIPT_BYTES
    size += sum(each.encoded_bytes + each.count * _ITEM_BYTES for each in state.shelves().values())
    size += sum(trail.encoded_bytes for trail in state.audits.values())
    return max(size, state.history.checkpoint_size)


def restore(state: State, contents: Iterable[bytes]) -> None:
    for content in contents:
        for table, key, row in _rows(content):
            _restore_row(state, table, key, row)


def _encode(tables: list[_Table]) -> Iterator[bytes]:
    lines, size = [], 0
    for table, key, rows in tables:
        heading = orjson.dumps({"table": table, "key": key}, default=_plain)
        lines.append(heading)
        for row in rows:
            if size >= _PART_BYTES:
                yield b"\n".join(lines)
                lines, size = [heading], 0
            lines.append(orjson.dumps(row, default=_plain))
            size += len(lines[-1])
    yield b"\n".join(lines)


def _plain(value: Any) -> object:
    """Bytes are written in hex, and named tuples as lists."""
    return value.hex() if isinstance(value, bytes) else tuple(value)


def _rows(content: bytes) -> Iterator[tuple[str, Any, list[Any]]]:
    table = key = ""
    for line in map(orjson.loads, content.split(b"\n")):
        if isinstance(line, dict):
            table, key = line["table"], line["key"]
        else:
            yield table, key, line


def _restore_row(state: State, table: str, key: Any, row: list[Any]) -> None:
    match table, row:
        case "subscriptions", _:
            state.subscription_shelves.put(Owner(*key), Subscription(*row))
        case "receipts", [name, [fingerprint, time_ns, accepted, [position, digest]]]:
            mark = Mark(position, bytes.fromhex(digest))
            state.receipts.add(Owner(*key), name, Receipt(fingerprint, time_ns, accepted, mark))
        case "policies", [policy_id, audience, *rest]:
            state.policy_shelves.put(key, StoredPolicy(policy_id, Audience(audience), *rest))
        case "consumers", _:
            state.consumer_shelves.put(Owner(*key), Consumer(*row))
        case "blocks", _:
            state.block_shelves.put(key, Block(*row))
        case "audit", _:
            state.audit_trail(key).add(AuditEntry(*row))
        case "holds", _:
            state.holds.change(key[0], [Hold(*row)], [], key[1])
        case "matchers", [address, standing]:
            state.matchers[address] = MatcherState(standing)
        case "segments", [end, first_ns, last_ns, size, by_org]:
            state.history.restore(Segment(_horizon(*end), first_ns, last_ns, size, Counter(by_org)))
        case "rewinds", _:
            state.history.rewinds += (Rewind(*row),)
        case "log", [state_ns, horizon, loose_bytes]:
            state.time_ns, state.history.loose_bytes = state_ns, loose_bytes
            state.history.horizon = _horizon(*horizon)
        case _:
            raise AssertionError(f"a sealed checkpoint has an unknown table, {table}")


def _horizon(number: int, digest: str, last_event: int) -> Horizon:
    return Horizon(number, bytes.fromhex(digest), last_event)
