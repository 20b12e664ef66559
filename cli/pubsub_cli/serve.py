"""`serve`, which runs a whole broker, and `proxy`, which runs it without its matchers."""

from __future__ import annotations

import asyncio
import itertools
import logging
import signal
import socket
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial

import click
import uvloop

from pubsub_cli.interpreters import find_interpreter, matcher_command
from pubsub_cli.process import prepare_process
from pubsub_cli.settings import BROKER_SETTINGS, Settings, with_settings
from pubsub_cli.supervisor import SupervisedMatcher
from pubsub_proxy.app.proxy import Proxy
from pubsub_proxy.base.addresses import Address
from pubsub_proxy.base.settings import EnclaveSettings
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.matching.discovery import Discovery
from pubsub_proxy.net.http import server
from pubsub_proxy.service.broker import Broker
from pubsub_schemas import enclaves
from pubsub_schemas.errors import InvalidSetting

_ENCLAVE_SETTINGS = [field.name for field in fields(EnclaveSettings)]

logger = logging.getLogger(__name__)


def _all_but(*names: str) -> list[str]:
    return [name for name in BROKER_SETTINGS if name not in names]


@click.command()
@with_settings(*_all_but("matcher_addresses", "matcher_listen", "workers", *_ENCLAVE_SETTINGS))
def serve(settings: Settings) -> None:
    """Run a broker: the proxy and its matchers.

    An empty folder is filled with a CA, keys, config.toml and the log.
    """
    if settings.runtime != enclaves.NATIVE:
        raise InvalidSetting("runtime", "an enclave must not start processes", "run `proxy` there")
    settings = _spread_over_cores(settings)
    if (settings.replicas or 1) > settings.matcher_range[0]:
        raise InvalidSetting("replicas", "there are fewer matchers than this", "raise --matchers")
    folder = _prepare(settings)
    command = matcher_command(find_interpreter(settings.pypy), folder, settings.json_logs)
    matchers = (SupervisedMatcher(f"matcher-{i}", command) for i in itertools.count())
    _start(Proxy(settings, matchers.__next__), settings)


@click.command()
@with_settings(*_all_but("cores", "matchers", "scale_after_s", "pypy", "matcher_listen"))
def proxy(settings: Settings) -> None:
    """Run the proxy alone, for matchers that run elsewhere."""
    if not settings.matcher_addresses:
        fix = "give --matcher-addresses HOST:PORT for each, or use `serve`"
        raise InvalidSetting("matcher_addresses", "the proxy needs matchers", fix)
    Discovery(settings.matcher_addresses)  # Refuses a wrong entry before any keys are made.
    if settings.workers > 1 and settings.log is None:
        raise InvalidSetting("workers", "SQLite takes one process", "add --log nats://…")
    _prepare(settings)
    _start(Proxy(settings), settings)


def _spread_over_cores(settings: Settings) -> Settings:
    """A proxy and a matcher have about the same capacity, so each worker gets a matcher.

    SQLite and the SELIS ports take only one proxy. Then all the other cores go to matchers.
    """
    if settings.cores is None:
        return replace(settings, workers=1)
    if settings.matchers != Settings.matchers:
        raise InvalidSetting("cores", "it sets the number of matchers", "leave out `matchers`")
    can_fork = settings.log is not None and settings.selis_port is None
    workers = max(1, settings.cores // 2) if can_fork else 1
    return replace(settings, workers=workers, matchers=max(1, settings.cores // workers - 1))


def _start(proxy: Proxy, settings: Settings) -> None:
    """The proxy has checked the settings for all workers. Each opens the log after the fork."""
    if settings.workers == 1:
        _run(proxy, settings, partial(server.listen, Address(settings.host, settings.port)))
        return
    from pubsub_cli.workers import run_workers  # Imported here, since it loads gunicorn.

    run_workers(settings, lambda listener: _run(proxy, settings, lambda: listener))


def _prepare(settings: Settings) -> Folder:
    prepare_process(settings.json_logs)
    if settings.require_enclave:
        enclaves.require_enclave(settings.runtime)
    folder = settings.folder
    if settings.runtime == enclaves.NATIVE and folder.fill():
        logger.info("made a new CA and keys in %s", folder.path)
    return folder


def _run(proxy: Proxy, settings: Settings, listen: Callable[[], socket.socket]) -> None:
    async def until_signalled() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await proxy.run(listen, partial(_announce, settings.host), stop)

    uvloop.run(until_signalled())


def _announce(host: str, broker: Broker, port: int) -> None:
    links = [member.link for member in broker.pool]
    facts = [str(len(links)), *sorted({link.interpreter for link in links if link.interpreter})]
    if missing := sum(not link.interpreter for link in links):
        facts.append(f"{missing} not reached yet")
    click.echo(
        f"Ready at https://{Address(host, port)} (matchers: {', '.join(facts)}). "
        + enclaves.describe(broker.settings.runtime)
    )
