"""Publishing, whatever the protocol."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable

from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.service.broker import Accepted, Broker
from pubsub_proxy.state.commands import Publication
from pubsub_schemas.limits import KIB

# A larger body is parsed in a thread, so that streams keep moving meanwhile.
_INLINE_BYTES_MAX = 256 * KIB


async def parse_and_store(
    broker: Broker, credential: Credential, size: int, parse: Callable[[], Publication]
) -> Accepted:
    """Both happen in the org's turn. `size` is that of the body which `parse` reads."""
    org, started_s = credential.identity.org, time.monotonic()
    broker.router.budget.publishing.check(org)
    await broker.limiter.enter(org, size)
    try:
        if size <= _INLINE_BYTES_MAX:
            request = parse()
        else:
            async with broker.parsing.take(org):
                request = await asyncio.to_thread(parse)
        accepted = await broker.publish(credential, request)
    finally:
        broker.limiter.leave(org, size)
    broker.traffic.time_publish(time.monotonic() - started_s)
    return accepted
