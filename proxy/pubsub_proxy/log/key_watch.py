"""Lets a running proxy follow a rotation of the log's keys."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn

from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.keys import LogKeys
from pubsub_schemas.errors import InvalidSetting

_PERIOD_S = 1

logger = logging.getLogger(__name__)


async def watch_keys(
    log: Log, read_keys: Callable[[], LogKeys], on_keys: Callable[[LogKeys], None]
) -> NoReturn:
    """Polls the key file. One that is invalid, as while it is being copied, is ignored."""
    complaint = None
    on_keys(log.keys)
    while True:
        await asyncio.sleep(_PERIOD_S)
        try:
            keys = await asyncio.to_thread(read_keys)
            log.keys.check_successor(keys)
        except InvalidSetting as error:
            if complaint != error.detail:
                logger.warning("keeping the log keys in use: %s", error)
            complaint = error.detail
            continue
        complaint = None
        if keys != log.keys:
            log.use_keys(keys)
            on_keys(keys)
            held = ", ".join(map(str, sorted(keys.sealing_keys)))
            logger.info("sealing with log key %d; holding %s", keys.current_id, held)
