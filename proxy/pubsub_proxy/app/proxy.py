"""Puts a proxy together from its keys and settings, and runs it."""

from __future__ import annotations

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, NamedTuple

from pubsub_policy.policies import normalize
from pubsub_proxy.adapters.http.app import App
from pubsub_proxy.adapters.mqtt.service import MqttPort, MqttServer
from pubsub_proxy.adapters.selis.service import Listeners, Selis
from pubsub_proxy.adapters.webhooks.service import WebhookSender
from pubsub_proxy.app.metrics.certificates import CertificateEnds
from pubsub_proxy.app.metrics.exporter import Exporter
from pubsub_proxy.app.metrics.worker_file import WorkerMetricsFile
from pubsub_proxy.app.settings import Settings
from pubsub_proxy.base.retry import retry
from pubsub_proxy.base.waiting import unless
from pubsub_proxy.identity.authenticator import Authenticator
from pubsub_proxy.identity.outside_cas import parse_client_cas
from pubsub_proxy.identity.tickets import Tickets
from pubsub_proxy.identity.trust import Trust
from pubsub_proxy.keys.vault import open_vault
from pubsub_proxy.log.chain import Log, RecordMissing
from pubsub_proxy.log.key_watch import watch_keys
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.store import Store, retry_at_start
from pubsub_proxy.log.stores import open_store
from pubsub_proxy.matching import link
from pubsub_proxy.matching.membership import Launcher
from pubsub_proxy.net.acceptor import PortContext, new_connection_limits
from pubsub_proxy.net.http import server
from pubsub_proxy.service.broker import Broker
from pubsub_proxy.service.gateway import Service
from pubsub_proxy.service.roles import Backend
from pubsub_proxy.service.transient import TransientSubscriptions
from pubsub_proxy.service.webhooks.checks import Checks
from pubsub_proxy.service.webhooks.hosts import AllowList
from pubsub_proxy.service.webhooks.supervisor import Supervisor
from pubsub_proxy.witness.settings import parse_witnesses
from pubsub_schemas.enclaves import NATIVE
from pubsub_schemas.errors import InvalidPolicy, Unavailable
from pubsub_schemas.identity import check_name

# A proxy can store events with no matcher, so after this long it starts serving without them.
_MATCHERS_WAIT_S = 10
_RESTORE_ATTEMPTS = 3
_LEAVE_TIMEOUT_S = 1

logger = logging.getLogger(__name__)


class _Ports(NamedTuple):
    main: socket.socket
    selis: Listeners | None
    mqtt: socket.socket | None


class Proxy:
    """One proxy process. It starts its matchers with `launch`, or else uses `matcher_addresses`."""

    def __init__(self, settings: Settings, launch: Launcher | None = None) -> None:
        self._settings = settings
        self._launch = launch
        self._on_ready: Callable[[Broker, int], None] | None = None  # None once it is called.
        self._listed = listed_policies(settings)
        parse_witnesses(settings)  # Only to refuse bad ones before any worker is forked.
        AllowList(settings.webhook_hosts)  # Likewise.
        self._vault = vault = open_vault(settings)
        tickets = Tickets(vault.log_keys().ticket_keys())
        outside_cas = parse_client_cas(settings)
        self._trust = Trust(vault, outside_cas, server.tls_context, settings)
        self._authenticator = Authenticator(self._trust, tickets, settings)
        self._selis = Selis(settings)
        self._mqtt_port = MqttPort(settings)
        self._link_tls = link.tls_context(vault.link_trust, vault.link_proxy)
        self._certificate_ends = CertificateEnds(self._trust, outside_cas, vault.link_proxy)
        # Opened before gunicorn forks, so that all workers share it.
        self._worker_file = WorkerMetricsFile() if settings.workers > 1 else None

    async def run(
        self,
        listen: Callable[[], socket.socket],
        on_ready: Callable[[Broker, int], None],
        stop: asyncio.Event,
    ) -> None:
        """Serves until `stop` is set. `on_ready` is called once, with the broker and its port."""
        log_id = self._vault.log_keys().log_id
        # Only a native proxy keeps a high-water mark for a shared log. Enclaves may share one
        # vault, so they must not write to it.
        is_native = self._vault.runtime == NATIVE
        opening = open_store(self._settings, self._vault.log, log_id, marks_shared_log=is_native)
        store = await unless(stop, opening)
        if store is None:
            return
        async with aclosing(store):
            broker = await self._restore(store, stop)
            with (
                listen() as listener,
                self._selis.listen() as selis,
                self._mqtt_port.listen() as mqtt,
            ):
                self._on_ready = on_ready
                ports = _Ports(listener, selis, mqtt)
                await self._serve(broker, ports, stop)
                while not stop.is_set():
                    logger.warning("cannot read the log's next record; trying its checkpoint")
                    await self._serve(await self._restore(store, stop), ports, stop)

    def _follow_keys(self, keys: LogKeys) -> None:
        self._authenticator.tickets.use_keys(keys.ticket_keys())

    async def _restore(self, store: Store, stop: asyncio.Event) -> Broker:
        """A new broker, with its state read from the log."""

        # Enclaves may share one vault, and a lock that one takes there does not hold for another.
        is_apart = store.shared and self._vault.runtime != NATIVE
        folder_name = f"indexes-{self._settings.port}" if is_apart else "indexes"
        index_folder = self._vault.log.with_name(folder_name)

        async def attempt() -> Broker:
            log = Log(store, self._vault.log_keys())
            broker = Broker(self._settings, log, self._link_tls, self._launch, index_folder)
            await broker.log_writer.follower.restore()
            return broker

        # Another proxy may trim a shared log between our reads of the checkpoint and the records.
        attempts_max = _RESTORE_ATTEMPTS if store.shared else 1
        restore = partial(retry, attempt, RecordMissing, attempts_max=attempts_max)
        return await retry_at_start(restore, _gives_up(store, stop))

    async def _serve(self, broker: Broker, listeners: _Ports, stop: asyncio.Event) -> None:
        """Serves until `stop` is set, or the next record is trimmed or needs a later release."""
        listener, selis, mqtt_listener = listeners
        connection_limits = new_connection_limits(self._settings)
        context = PortContext(self._trust.tls, self._settings, connection_limits, broker.scheduler)
        checks = Checks(broker, self._authenticator)
        ends, worker_file = self._certificate_ends, self._worker_file
        exporter = Exporter(broker, connection_limits, ends, worker_file, checks)
        sender = WebhookSender(self._settings, context, exporter.webhook_tries)
        webhooks = Supervisor(broker, checks, sender.send)
        transient = TransientSubscriptions(broker)
        service = Service(Backend(broker, self._authenticator, exporter.scrape, transient))
        mqtt = MqttServer(service, self._settings, exporter.mqtt)
        mounted = {} if mqtt_listener is None else {mqtt.PATH: mqtt.serve_websocket}
        app = App(service, self._settings.origins, exporter.replies, mounted)
        web = server.HttpServer(app.handle, context)
        ending = broker.log_writer.follower.fell_behind
        async with asyncio.TaskGroup() as tasks:
            keys = watch_keys(broker.log, self._vault.log_keys, self._follow_keys)
            jobs = broker.run(), exporter.run(), keys, self._authenticator.watch(), stop.wait()
            background = [tasks.create_task(job) for job in jobs]
            background[-1].add_done_callback(lambda _: ending.set())
            if not await unless(ending, broker.witnesses.started.wait()):
                for task in background:
                    task.cancel()
                return
            with suppress(RecordMissing):  # The writer has set `ending`, so serving ends at once.
                install = partial(broker.install_listed, self._listed)
                await retry_at_start(install, _gives_up(broker.log.store, stop))
            await _wait_for_matchers(broker, ending)
            if self._on_ready is not None and not stop.is_set():
                self._on_ready(broker, listener.getsockname()[1])
                self._on_ready = None
            with listener.dup() as own:  # The server closes the socket that it is given.
                async with asyncio.TaskGroup() as ports:
                    ports.create_task(web.serve_until(ending, own))
                    ports.create_task(webhooks.serve_until(ending))
                    if selis is not None:
                        ports.create_task(self._selis.serve_until(ending, selis, service, context))
                    if mqtt_listener is not None:
                        ports.create_task(mqtt.serve_until(ending, mqtt_listener, context))
            with suppress(TimeoutError, Unavailable):
                async with asyncio.timeout(_LEAVE_TIMEOUT_S):
                    await broker.streams.lease_keeper.leave()
            for task in background:
                task.cancel()


def _gives_up(store: Store, stop: asyncio.Event) -> Callable[[], bool]:
    """Whether to stop waiting for the log. Only a shared one can recover while the proxy waits."""
    return lambda: stop.is_set() or not store.shared


async def _wait_for_matchers(broker: Broker, stop: asyncio.Event) -> None:
    for _ in range(_MATCHERS_WAIT_S * 50):
        if (broker.pool.ready and all(each.is_settled for each in broker.pool)) or stop.is_set():
            return
        await asyncio.sleep(1 / 50)


def listed_policies(settings: Settings) -> list[tuple[str, dict[str, Any]]]:
    """The policies that the settings list, validated, each with its org."""
    listed = []
    for i, document in enumerate(settings.policies):
        org = check_name(document.get("org"), f"policies[{i}].org", InvalidPolicy)
        rest = {name: value for name, value in document.items() if name != "org"}
        listed.append((org, normalize(rest, org, settings, f"policies[{i}]")))
    return listed
