"""Puts a proxy together from its folder and settings, and runs it."""

from __future__ import annotations

import asyncio
import ipaddress
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from pubsub_policy.policies import normalize
from pubsub_proxy.broker import Broker
from pubsub_proxy.folder import Folder
from pubsub_proxy.identity.authenticator import Authenticator
from pubsub_proxy.identity.tickets import Tickets
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.sqlite import SqliteStore
from pubsub_proxy.routing import matcher_link
from pubsub_proxy.settings import Address, Settings
from pubsub_proxy.web import server, websocket
from pubsub_proxy.web.app import App
from pubsub_schemas.errors import InvalidPolicy
from pubsub_schemas.identity import check_name

# Events are stored without matchers, so the proxy does not wait for them for ever.
_MATCHERS_WAIT_S = 10


async def run_proxy(
    settings: Settings,
    matchers: dict[str, Address],
    on_ready: Callable[[Address, Broker], None],
    stop: asyncio.Event,
) -> None:
    """Serve until `stop` is set. `matchers` gives each one's address by its name."""
    listed = _listed_policies(settings)
    folder = Folder(settings.dir)
    keys = folder.log_keys()
    tickets = Tickets(keys.ticket_key())
    authenticator = Authenticator(folder.token_key().public_key(), tickets, settings)
    link_tls = matcher_link.tls_context(folder.link_trust, folder.link_proxy)
    links = [
        matcher_link.MatcherLink(name, address, link_tls, settings.matcher_timeout_s)
        for name, address in matchers.items()
    ]
    async with aclosing(SqliteStore(folder.log)) as store:
        tls = server.tls_context(folder.ca, folder.server_certificate(_server_names(settings)))
        broker = Broker(settings, Log(store, keys), links)
        web = server.Server(App(broker, authenticator), tls, settings)
        await broker.restore()
        async with asyncio.TaskGroup() as tasks:
            background = [
                tasks.create_task(broker.run()),
                tasks.create_task(websocket.keep_time(broker)),
            ]
            await broker.install_listed(listed)
            with server.listen(Address(settings.host, settings.port)) as listener:
                await _wait_for_matchers(broker, stop)
                on_ready(Address(settings.host, listener.getsockname()[1]), broker)
                await web.serve_until(stop, listener)
            for task in background:
                task.cancel()


async def _wait_for_matchers(broker: Broker, stop: asyncio.Event) -> None:
    for _ in range(_MATCHERS_WAIT_S * 50):
        if broker.router.connected or stop.is_set():
            return
        await asyncio.sleep(1 / 50)


def _listed_policies(settings: Settings) -> list[tuple[str, dict[str, Any]]]:
    listed = []
    for i, document in enumerate(settings.policies):
        org = check_name(document.get("org"), f"policies[{i}].org", InvalidPolicy)
        rest = {name: value for name, value in document.items() if name != "org"}
        listed.append((org, normalize(rest, org, settings, f"policies[{i}]")))
    return listed


def _server_names(settings: Settings) -> list[str]:
    names = ["localhost", "127.0.0.1", "::1", *settings.server_names]
    try:
        is_wildcard = ipaddress.ip_address(settings.host).is_unspecified
    except ValueError:
        is_wildcard = False
    return names if is_wildcard else [*names, settings.host]
