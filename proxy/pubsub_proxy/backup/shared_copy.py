"""Copies a log into JetStream, which has no way to make the whole copy appear at once.

A half-copied log is a valid log too, but may lack revocations. So the `UNFINISHED` marker takes the
checkpoint's place until the last record is in, and no proxy starts on a log that has it.
"""

from __future__ import annotations

from pubsub_proxy.backup.survey import Survey, walk
from pubsub_proxy.log.chain import blob_at
from pubsub_proxy.log.checkpoints import UNFINISHED, Checkpoint, seal_checkpoint
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.sealing import Sealer
from pubsub_proxy.log.store import LostRace, Source, Store
from pubsub_schemas.errors import Conflict

_DELETE = "stop every proxy, delete the log's two streams on NATS, and restore again"


async def claim(target: Store, source: Source, survey: Survey) -> None:
    """Marks an empty store as being restored, or accepts an unfinished restore of this backup."""
    last, parts = await target.last(), await target.load_checkpoint()
    if parts == UNFINISHED:
        ours = await blob_at(source, last) if last >= survey.first else None
        if last and not (
            survey.first - 1 <= last <= survey.last and await blob_at(target, last) == ours
        ):
            raise Conflict("the log on NATS holds a part of another backup", _DELETE)
    elif last or parts:
        raise Conflict("the log on NATS is not empty", f"to give up what it holds, {_DELETE}")
    else:
        await target.save_checkpoint(0, UNFINISHED)


async def fill(target: Store, source: Source, keys: LogKeys) -> None:
    """Copies the records that the claimed store lacks, and then the checkpoint."""
    done = await target.last()

    async def keep(first: int, blobs: list[bytes]) -> None:
        nonlocal done
        if done == 0 and first > 1:
            await target.begin_at(first)
        for number, blob in enumerate(blobs, first):
            if number > done:
                await _append(target, number, blob)
                done = number

    survey = await walk(source, keys, keep)
    of_nothing = Checkpoint(0, Sealer(keys).genesis, ())
    parts = survey.checkpoint_parts or seal_checkpoint(keys, of_nothing)
    await target.save_checkpoint(survey.checkpoint_number, parts)


async def _append(target: Store, number: int, blob: bytes) -> None:
    try:
        await target.append(number, blob)
    except LostRace:  # If the store repeated the append, its first try may have won.
        if await blob_at(target, number) != blob:
            raise Conflict("another process wrote to the log during the restore", _DELETE) from None
