"""`serve`, which runs a whole broker, and `proxy`, which runs it without its matchers."""

from __future__ import annotations

import asyncio
import logging
import signal

import click
import uvloop

from pubsub_cli.interpreters import find_interpreter, matcher_command
from pubsub_cli.process import prepare_process
from pubsub_cli.settings import BROKER_SETTINGS, Settings, with_settings
from pubsub_cli.supervisor import SupervisedMatcher
from pubsub_proxy.broker import Broker
from pubsub_proxy.folder import Folder
from pubsub_proxy.proxy import run_proxy
from pubsub_proxy.settings import Address
from pubsub_schemas.errors import InvalidSetting

logger = logging.getLogger(__name__)


def _all_but(*names: str) -> list[str]:
    return [name for name in BROKER_SETTINGS if name not in names]


@click.command()
@with_settings(*_all_but("matcher_addresses", "matcher_listen"))
def serve(settings: Settings) -> None:
    """Run a broker: the proxy and its matchers.

    An empty folder is filled with a CA, keys, config.toml and the log.
    """
    folder = _prepare(settings)
    command = matcher_command(find_interpreter(settings.pypy), folder)
    matchers = [SupervisedMatcher(f"matcher-{i}", command) for i in range(settings.matchers)]
    uvloop.run(_run(settings, {each.name: each.address for each in matchers}, matchers))


@click.command()
@with_settings(*_all_but("matchers", "pypy", "matcher_listen"))
def proxy(settings: Settings) -> None:
    """Run the proxy alone, for matchers that run elsewhere."""
    if not settings.matcher_addresses:
        fix = "give --matcher-addresses HOST:PORT for each, or use `serve`"
        raise InvalidSetting("matcher_addresses", "the proxy needs matchers", fix)
    names = settings.matcher_addresses
    addresses = {name: Address.parse(name, "matcher_addresses") for name in names}
    _prepare(settings)
    uvloop.run(_run(settings, addresses, []))


def _prepare(settings: Settings) -> Folder:
    prepare_process()
    folder = Folder(settings.dir)
    if folder.fill():
        logger.info("made a new CA and keys in %s", folder.path)
    return folder


async def _run(
    settings: Settings, addresses: dict[str, Address], supervised: list[SupervisedMatcher]
) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with asyncio.TaskGroup() as tasks:
        running = [tasks.create_task(matcher.run()) for matcher in supervised]
        await run_proxy(settings, addresses, _announce, stop)
        for task in running:
            task.cancel()


def _announce(address: Address, broker: Broker) -> None:
    interpreters = sorted({link.interpreter or "none reached yet" for link in broker.links})
    click.echo(
        f"Ready at https://{address} (matchers: {len(broker.links)}, {', '.join(interpreters)}). "
        "Running natively, not in an enclave."
    )
