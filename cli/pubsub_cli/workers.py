"""Workers: whole proxies on one port, forked and kept alive by gunicorn.

The parent opens no log and starts no thread. So each worker generates its own random writer id,
from which its sealing key is derived, and no two workers can use the same key and nonce.
"""

from __future__ import annotations

import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from gunicorn.config import Config
from gunicorn.errors import HaltServer
from gunicorn.glogging import Logger
from gunicorn.workers.base import Worker

from pubsub_cli.faults import describe, first_cause
from pubsub_proxy.app.settings import Settings
from pubsub_proxy.base.addresses import Address
from pubsub_proxy.log.store import StoreFailed
from pubsub_proxy.net.http.server import listen
from pubsub_proxy.witness.tracker import Unwitnessed
from pubsub_schemas.errors import BrokerError, Unavailable

RunOne = Callable[[socket.socket], None]

_STOP_S = 10
_RESTART_S = 1
_PARENT_POLL_S = 0.5

logger = logging.getLogger(__name__)


def run_workers(settings: Settings, run_one: RunOne) -> None:
    """Runs until SIGTERM. `run_one` must do the same, in a worker."""
    descriptor = listen(Address(settings.host, settings.port)).detach()
    options = {
        "bind": [f"fd://{descriptor}"],
        "workers": settings.workers,
        "worker_class": _Worker,
        "logger_class": _Logger,
        "timeout": 0,  # A worker that is busy with a long replay must not be taken for dead.
        "graceful_timeout": _STOP_S,
        "control_socket_disable": True,
    }
    parent = os.getpid()
    try:
        _Arbiter(_Application(options, run_one)).run()
    except HaltServer:
        pass  # A second worker gave up while the first one's failure was stopping them.
    except SystemExit as end:
        if os.getpid() != parent or not end.code:
            raise
    raise Unavailable("a worker cannot run", "see its error above")


class _Arbiter(Arbiter):
    # Gunicorn's other signals fork new workers with the old settings, change their number, or run
    # the whole command again. Left alone, they do what they do to a proxy without workers.
    SIGNALS = [signal.SIGTERM, signal.SIGINT, signal.SIGQUIT]  # noqa: RUF012


class _Application(BaseApplication):
    def __init__(self, options: dict[str, Any], run_one: RunOne) -> None:
        self._options = options
        self.run_one = run_one
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        """There is no WSGI application to load."""


class _Logger(Logger):
    def setup(self, cfg: Config) -> None:
        """Sends gunicorn's lines through our own handler, which hides exceptions' text."""
        super().setup(cfg)
        self.error_log.handlers.clear()
        self.error_log.propagate = True
        self.error_log.setLevel(logging.WARNING)


class _Worker(Worker):
    app: _Application

    def init_signals(self) -> None:
        """Use the default handlers until the proxy sets its own: there is no state to save yet."""
        for number in self.SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGQUIT, lambda *_: _stop())  # Gunicorn passes Ctrl-C on as this.

    def run(self) -> None:
        logger.info("a worker started as process %d", os.getpid())
        threading.Thread(target=self._follow_parent, daemon=True).start()
        try:
            self.app.run_one(self.sockets[0].dup())
            return
        except Exception as failure:
            error = first_cause(failure)
        logger.error("a worker stops: %s", describe(error))
        if isinstance(error, BrokerError) and not isinstance(error, StoreFailed | Unwitnessed):
            sys.exit(Arbiter.WORKER_BOOT_ERROR)  # A restart would fail too, so stop all workers.
        time.sleep(_RESTART_S)
        sys.exit(1)

    def _follow_parent(self) -> None:
        while os.getppid() == self.ppid:
            time.sleep(_PARENT_POLL_S)
        _stop()


def _stop() -> None:
    os.kill(os.getpid(), signal.SIGTERM)
