"""Real NATS servers on loopback, run from the configs that the project ships."""

from __future__ import annotations

import json
import os
import secrets
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx

from pubsub_loadgen.broker.server_process import free_ports
from support.broker import WAIT_S, wait_until
from support.tools import tool

CONFIGS = Path(__file__).resolve().parents[2] / "nats"
HOST = "127.0.0.1"
USER = "pubsub-sgx"


class Node:
    """One server. A restart keeps its ports and its data."""

    def __init__(self, folder: Path, name, config, ports):
        self.name = name
        self.data = folder / name
        self.port, self.route_port, self._monitor_port = ports
        self.process = None
        self.paused = False
        self.env = {
            "NATS_NAME": name,
            "NATS_LISTEN": f"{HOST}:{self.port}",
            "NATS_ROUTE_LISTEN": f"{HOST}:{self.route_port}",
            "NATS_STORE_DIR": json.dumps(str(self.data)),
        }
        self._config = config
        self._log = folder / f"{name}.log"

    @property
    def output(self):
        return self._log.read_text()

    @property
    def running(self):
        return self.process is not None and not self.paused

    def start(self):
        """Returns once it listens, which may be before it has caught up with the others."""
        command = [tool("nats-server"), "-c", self._config, "-m", str(self._monitor_port)]
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, env={**os.environ, **self.env}
            )
        wait_until(self._listens)

    def kill(self):
        process, self.process, self.paused = self.process, None, False
        if process is not None:
            process.kill()
            process.wait(WAIT_S)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        self.paused = True

    def resume(self):
        self.process.send_signal(signal.SIGCONT)
        self.paused = False

    def monitor(self, path):
        """A page of the server's monitoring port, or {} if it does not give it."""
        url = f"http://{HOST}:{self._monitor_port}/{path}"
        try:
            answer = httpx.get(url, timeout=2, trust_env=False, verify=False)
        except httpx.TransportError:
            return {}
        return answer.json() if answer.is_success else {}

    def streams(self):
        """What this server holds, by the last word of each stream's name: `log` and `chunks`."""
        accounts = self.monitor("jsz?streams=true&config=true").get("account_details", [])
        streams = [stream for account in accounts for stream in account.get("stream_detail", [])]
        return {stream["name"].rpartition("-")[2]: stream for stream in streams}

    def _listens(self):
        assert self.process.poll() is None, self.output
        return self.monitor("healthz?js-enabled-only=true")


class Nats:
    """One server or a cluster of three. `url` is a value for the setting `log`.

    `config` is the text of a config to use instead. It may use the same variables.
    """

    def __init__(self, folder: Path, size=1, config=None):
        folder = folder / "nats"
        folder.mkdir(parents=True, exist_ok=True)
        path = CONFIGS / ("single.conf" if size == 1 else "cluster.conf")
        if config is not None:
            path = folder / "nats.conf"
            path.write_text(config)
        self.password = f"p{secrets.token_hex(8)}"
        ports = free_ports(3 * size)
        self.nodes = [Node(folder, f"nats-{i}", path, ports[i::size]) for i in range(size)]
        routes = [f"nats://route:{self.password}@{HOST}:{node.route_port}" for node in self.nodes]
        for node in self.nodes:
            node.env["NATS_ROUTES"] = json.dumps(routes)
            node.env["NATS_PASSWORD"] = node.env["NATS_ROUTE_PASSWORD"] = self.password

    def __enter__(self):
        with ExitStack() as undo:
            undo.push(self)
            for node in self.nodes:
                node.start()
            self.wait_until_healthy()
            undo.pop_all()
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()

    @property
    def url(self):
        return ",".join(self.url_at(node.port) for node in self.nodes)

    def url_at(self, port):
        """For one node, or a relay to it. A proxy connects only to the servers that it is given."""
        return f"nats://{USER}:{self.password}@{HOST}:{port}"

    def wait_until_healthy(self):
        """Until every running node has caught up with a leader."""
        wait_until(lambda: all(node.monitor("healthz") for node in self.nodes if node.running))

    def leader(self, stream="log"):
        """The running node that leads that stream of the only log, once there is one."""

        def leads(node):
            cluster = node.streams().get(stream, {}).get("cluster", {})
            return len(self.nodes) == 1 or "leader_since" in cluster

        return wait_until(lambda: [node for node in self.nodes if node.running and leads(node)])[0]
