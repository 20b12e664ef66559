"""Applies the rows of a `change`, which `pubsub_schemas.link` lists."""

from __future__ import annotations

from typing import Any

from pubsub_matcher import json_pieces
from pubsub_matcher.engine import Engine
from pubsub_policy.access import Erasure
from pubsub_policy.partners import Partner
from pubsub_policy.policies import parse_policy
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.limits import UNLIMITED
from pubsub_schemas.link import LinkError
from pubsub_schemas.meter import Meter
from pubsub_schemas.paths import parse_key

_ROW_STEPS = 64


def apply(engine: Engine, org: str, body: bytes, meter: Meter) -> None:
    for line in json_pieces.lines(body):
        meter.spend(_ROW_STEPS)
        _apply_row(engine, org, json_pieces.loads(line, meter), meter)


def _apply_row(engine: Engine, org: str, row: list[Any], meter: Meter) -> None:
    form = row[0], len(row)
    if form == ("subscription", 5):
        _, name, subscription_id, start, document = row
        constraints = parse_filter(document, UNLIMITED, meter=meter)
        engine.subscriptions.put(Owner(org, name), subscription_id, start, constraints)
    elif form == ("subscription", 3):
        engine.subscriptions.remove(Owner(org, row[1]), row[2])
    elif form in (("policy", 3), ("policy", 4)):
        key = bytes.fromhex(row[3]) if len(row) == 4 else None
        policy = parse_policy(row[2], org, UNLIMITED, meter=meter, pseudonym_key=key)
        engine.grants.put(row[1], policy)
    elif form == ("policy", 2):
        engine.grants.remove(org, row[1])
    elif form == ("partner", 4):
        engine.registers.put(org, row[1], Partner(org, row[2], row[3], meter))
    elif form == ("partner", 2):
        engine.registers.remove(org, row[1])
    elif form == ("erasure", 4):
        constraints = parse_filter(row[3], UNLIMITED, meter=meter)
        engine.erasures.put(row[1], Erasure(org, constraints, row[2]))
    elif form == ("erasure", 2):
        engine.erasures.remove(org, row[1])
    elif form in (("reader", 5), ("reader", 6)):
        number, name, groups, by = row[1:5]
        identity = Identity(org, name, frozenset(groups))
        by, is_throttled = None if by is None else parse_key(by), len(row) == 6
        engine.subscriptions.add_reader(number, identity, by, is_throttled)
    elif form == ("reader", 2):
        engine.subscriptions.remove_reader(row[1])
    else:
        raise LinkError("a change has a row of an unknown form")
