"""What operators do to the matchers: add, drain and remove them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pubsub_proxy.base.addresses import Address
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.log import records
from pubsub_proxy.matching.membership import Membership
from pubsub_proxy.matching.pool import Member
from pubsub_proxy.matching.settings import MATCHERS_MAX
from pubsub_proxy.service.broker import Broker
from pubsub_proxy.state.model import MatcherState
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_schemas.errors import Conflict, Invalid, NotFound, OverQuota, Unavailable

_ADD_WAIT_S = 10
_DRAIN_WAIT_S = 20
_POLL_S = 0.02
_ADDRESSES_MAX = 10_000  # The log remembers those that were removed, too.


def describe(broker: Broker) -> dict[str, Any]:
    broker.membership.review()
    return {
        "partitions": broker.settings.partitions,
        "replicas": broker.settings.replicas,
        "matchers": [_show(member) for member in broker.pool],
    }


async def add(broker: Broker, by: Credential, address: Address | None) -> dict[str, Any]:
    """With no address, this proxy starts one."""
    if len(broker.pool.members) >= MATCHERS_MAX:
        raise OverQuota(f"there are {MATCHERS_MAX} matchers already", "remove one first")
    if address is not None:
        await _set(broker, by, name := str(address), MatcherState.ACTIVE)
    elif broker.membership.can_launch:
        await broker.log_writer.read_barrier()
        broker.state.check_admitted(by)
        name = broker.membership.launch()
    else:
        raise Invalid("address", "only `serve` starts matchers", "start one, and give its address")
    member = _member(broker, name)
    with suppress(TimeoutError):
        await _until(lambda: member.link.connected and member.is_settled, _ADD_WAIT_S)
    return _show(member)


async def empty(broker: Broker, by: Credential, name: str, state: MatcherState) -> dict[str, Any]:
    member = await broker.read(by, lambda _: _member(broker, name))
    await _set(broker, by, name, state)
    try:
        await _until(lambda: not member.held, _DRAIN_WAIT_S)
    except TimeoutError:
        fix = "check that the other matchers are connected, and call this again"
        raise Unavailable("its partitions are still moving", fix) from None
    broker.membership.review()
    return _show(member)


async def _set(broker: Broker, by: Credential, name: str, state: MatcherState) -> None:
    if name in broker.membership.own:
        _check_not_last(broker.membership, name, state)
        broker.membership.own[name] = state
    else:
        await broker.write(by, partial(_set_for_all, broker.membership, name, state))
    broker.membership.review()


def _set_for_all(
    membership: Membership, name: str, new: MatcherState, state: State, pending: PendingRecord
) -> None:
    pending.claim("matchers")
    _check_not_last(membership, name, new)
    if name not in state.matchers and len(state.matchers) >= _ADDRESSES_MAX:
        raise OverQuota("too many addresses have been used", "use an earlier one again")
    pending.add(records.MatcherSet(pending.time_ns, "", "", name, new))


def _check_not_last(membership: Membership, name: str, state: MatcherState) -> None:
    if MatcherState.ACTIVE not in {**membership.standings(), name: state}.values():
        raise Conflict("this is the last active matcher", "add another first", code="last_matcher")


def _member(broker: Broker, name: str) -> Member:
    broker.membership.review()
    if name not in broker.pool.members:
        raise NotFound("there is no matcher of this name", "see GET /v1/cluster")
    return broker.pool.members[name]


async def _until(condition: Callable[[], bool], timeout_s: float) -> None:
    async with asyncio.timeout(timeout_s):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(_POLL_S)


def _show(member: Member) -> dict[str, Any]:
    return {
        "name": member.link.name,
        "address": str(member.link.address),
        "state": member.state,
        "connected": member.link.connected,
        "interpreter": member.link.interpreter,
        "partitions": member.serving.bit_count(),
    }
