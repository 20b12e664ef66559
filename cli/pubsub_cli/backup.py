"""`backup` and `restore`."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import click

from pubsub_cli.log import summary
from pubsub_cli.log_source import SOURCE_SETTINGS, STORE_SETTINGS, open_source
from pubsub_cli.output import status
from pubsub_cli.settings import Settings, load_settings, with_settings
from pubsub_proxy.backup import folders
from pubsub_proxy.keys.folder import Folder


@click.command()
@click.argument("destination", metavar="DEST", type=click.Path(path_type=Path))
@click.option("--no-keys", is_flag=True, help="Leave keys/ out, and keep it elsewhere.")
@with_settings(*SOURCE_SETTINGS)
def backup(settings: Settings, destination: Path, no_keys: bool) -> None:
    """Copy the log, settings and keys to a new folder. The broker may be running."""
    folder, with_keys = settings.folder, not no_keys
    keys = folder.log_keys()

    async def copy() -> None:
        async with open_source(settings, keys.log_id) as (source, place):
            survey = await folders.back_up(source, keys, folder, destination, with_keys=with_keys)
        click.echo(f"Copied {place} to {destination}.\n{summary(survey)}")

    _run(copy())
    if with_keys:
        status("The backup holds the keys: whoever has it can read every event, and be anyone.")
    else:
        status(f"The backup holds no keys, and is useless without a copy of {folder.keys}.")


@click.command()
@click.argument("source", metavar="SRC", type=click.Path(path_type=Path))
@with_settings(*STORE_SETTINGS)
def restore(settings: Settings, source: Path) -> None:
    """Fill an empty --dir from a backup.

    With --log, the log goes to NATS. All that came after the backup is undone.
    """
    load_settings({"dir": source}, {})  # Raises if the backup's config.toml is invalid.

    async def copy() -> None:
        survey = await folders.restore(Folder(source), settings.folder, settings)
        place = settings.dir if settings.log is None else f"the log on NATS, for {settings.dir}"
        click.echo(f"Restored {source} to {place}.\n{summary(survey)}")

    _run(copy())
    status(
        "All that came after the backup is undone, erasures, suspensions, blocks and changes of "
        "policy too: repeat those before you let clients in (docs/backup.md). A later cursor gets "
        "409."
    )


def _run(work: Coroutine[Any, Any, None]) -> None:
    """Run the work. SIGTERM cancels it as Ctrl-C does, so that it removes its partial output."""
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores SIGINT.
    asyncio.run(work)
