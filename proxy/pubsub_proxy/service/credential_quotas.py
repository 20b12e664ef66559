"""Makes room in an org's tables of issued and revoked credentials, once one of them is full.

Nothing is forgotten sooner, so that a clock which is wrong for a while cannot undo a revocation.
"""

from __future__ import annotations

from functools import partial
from typing import TypeVar

from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.service.broker import Broker
from pubsub_proxy.state.credential_commands import Rows, TableFull, forget, forgettable
from pubsub_proxy.state.writer import Command
from pubsub_schemas.times import SECOND_NS

T = TypeVar("T")

_ROW_BYTES = 16  # What a row counts for as a worker's input. Few rows are scanned on the loop.


async def write_making_room(broker: Broker, credential: Credential, command: Command[T]) -> T:
    try:
        return await broker.write(credential, command)
    except TableFull:
        org, register = credential.identity.org, broker.state.credentials
        rows = Rows(register.issued.of(org).snapshot(), register.revoked.of(org).snapshot())
        scan = partial(forgettable, rows, broker.clock.now_ns() / SECOND_NS)
        spent = await broker.workers.run(
            org, _ROW_BYTES * (len(rows.issued) + len(rows.revoked)), scan
        )
        if not any(spent):
            raise
    await broker.write(credential, partial(forget, org, spent))
    return await broker.write(credential, command)
