"""Starts the parts of a cluster on loopback: NATS servers, more proxies, or a proxy's workers."""

from __future__ import annotations

import json
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from pubsub_loadgen.broker.connection import HOST
from pubsub_loadgen.broker.deployment import Deployment, serving
from pubsub_loadgen.broker.jetstream import find_server
from pubsub_loadgen.broker.server_process import Server, free_ports, running, temporary_folder
from pubsub_proxy.keys.folder import Folder

# A server listens for its peers last. If that fails it exits, and the others never elect a leader.
_NATS_READY = r"(?s)Listening for client connections on \S+:(\d+).*Listening for route connections"
_MATCHER_READY = r"Matcher ready on \S+:(\d+) "


class Nats(NamedTuple):
    url: str  # The servers' URLs, separated by commas.
    pids: list[int]


class Workers(NamedTuple):
    folder: Folder
    port: int
    pids: list[int]
    matcher_pids: list[int]


@contextmanager
def proxy_with_workers(workers: int, matchers: int, *flags: str) -> Iterator[Workers]:
    """Runs `pubsub-sgx proxy --workers`, and the matchers that all its workers share.

    `flags` must name the log.
    """
    with ExitStack() as stack:
        folder = stack.enter_context(temporary_folder())

        def start(ready: str, *arguments: str) -> Server:
            command = [sys.executable, "-m", "pubsub_cli", *arguments, "--dir", str(folder.path)]
            return stack.enter_context(running(command, ready, folder))

        listen = "--matcher-listen", f"{HOST}:0"
        started = [start(_MATCHER_READY, "matcher", *listen) for _ in range(matchers)]
        flags += "--workers", str(workers), "--host", HOST, "--port", "0"
        for matcher in started:
            flags += "--matcher-addresses", f"{HOST}:{matcher.port}"
        proxy = start(rf"(?s)(?:Ready at https://\S+:(\d+) .*?){{{workers}}}", "proxy", *flags)
        forked = re.findall(r"a worker started as process (\d+)", proxy.output)
        pids = [int(pid) for pid in forked] or [proxy.pid]  # A lone worker is not forked.
        yield Workers(folder, proxy.port, pids, [matcher.pid for matcher in started])


@contextmanager
def another_proxy(first: Deployment, *flags: str, python: str = sys.executable) -> Iterator[Server]:
    """Starts a proxy with the same keys as `first`. `flags` must name the log that they share."""
    with temporary_folder() as folder:
        shutil.copytree(first.folder.path, folder.path, dirs_exist_ok=True)
        with serving(folder, *flags, python=python) as server:
            yield server


@contextmanager
def nats_cluster() -> Iterator[Nats]:
    """Starts three clustered NATS servers, which sync every write."""
    routes = [f"{HOST}:{port}" for port in free_ports(3)]
    with ExitStack() as stack:
        servers = []
        for number, route in enumerate(routes):
            folder = stack.enter_context(temporary_folder())
            settings = {
                "server_name": f"nats-{number}",
                "host": HOST,
                "port": -1,  # NATS picks a free port.
                "jetstream": {"store_dir": str(folder.path), "sync_interval": "always"},
                "cluster": {
                    "name": "bench",
                    "listen": route,
                    "routes": [f"nats://{each}" for each in routes],
                },
            }
            config = folder.path / "nats.conf"
            config.write_text(json.dumps(settings, indent=2, ensure_ascii=False))
            command = [find_server(), "--config", str(config)]
            servers.append(stack.enter_context(running(command, _NATS_READY, folder)))
        url = ",".join(f"nats://{HOST}:{server.port}" for server in servers)
        yield Nats(url, [server.pid for server in servers])
