"""Starts a matcher's process for `serve`, and restarts it whenever it ends."""

from __future__ import annotations

import asyncio
import logging
import socket
import time
from contextlib import suppress
from typing import NoReturn

from pubsub_cli.interpreters import matcher_environment
from pubsub_proxy.base.addresses import Address

_RESTART_MIN_S, _RESTART_MAX_S = 0.05, 1.0

logger = logging.getLogger(__name__)


class SupervisedMatcher:
    """The listening socket outlives each process, so the matcher's address never changes."""

    def __init__(self, name: str, command: list[str]) -> None:
        self.name = name
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = Address(*self._listener.getsockname())
        self._command = [*command, "--supervised", str(self._listener.fileno())]
        self._process: asyncio.subprocess.Process | None = None

    def kill(self) -> None:
        if self._process is not None:
            with suppress(ProcessLookupError):
                self._process.kill()

    async def run(self) -> NoReturn:
        """Keep the process running, with a growing pause if it dies at once. Cancel to end it."""
        pause_s = _RESTART_MIN_S
        with self._listener:
            while True:
                started_s = time.monotonic()
                try:
                    outcome = f"ended with status {await self._run_once()}"
                except OSError as error:
                    outcome = f"cannot start ({error})"
                logger.warning("%s %s; starting it again", self.name, outcome)
                lasted = time.monotonic() - started_s > _RESTART_MAX_S
                pause_s = _RESTART_MIN_S if lasted else min(2 * pause_s, _RESTART_MAX_S)
                await asyncio.sleep(pause_s)

    async def _run_once(self) -> int:
        self._process = process = await asyncio.create_subprocess_exec(
            *self._command,
            stdin=asyncio.subprocess.PIPE,  # The matcher exits when this closes.
            env=matcher_environment(),
            pass_fds=[self._listener.fileno()],
            start_new_session=True,  # So Ctrl-C reaches only the broker, for an orderly stop.
        )
        logger.info("%s started as process %d", self.name, process.pid)
        try:
            return await process.wait()
        finally:
            self.kill()
            await process.wait()
