"""`backup` and `restore`."""

from __future__ import annotations

import asyncio
import shlex
import signal
import time
from collections.abc import Coroutine
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from pubsub_cli import restore_report
from pubsub_cli.log import summary
from pubsub_cli.log_source import SOURCE_SETTINGS, STORE_SETTINGS, open_source
from pubsub_cli.newer_log import open_newer
from pubsub_cli.output import escape, failure, status
from pubsub_cli.settings import Settings, load_settings, with_settings
from pubsub_proxy.backup import folders
from pubsub_proxy.backup.review import Review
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
@click.option(
    "--keep-revocations",
    "newer",
    metavar="NEWER",
    help="Withdraw all that this newer log no longer grants: a broker's folder, or NATS's URL.",
)
@click.option(
    "--allow-incomplete", is_flag=True, help="Go on even if some of those may be missing."
)
@click.option("--dry-run", is_flag=True, help="Write nothing, and list all access in full.")
@with_settings(*STORE_SETTINGS)
def restore(
    settings: Settings, source: Path, newer: str | None, allow_incomplete: bool, dry_run: bool
) -> None:
    """Fill an empty --dir from a backup, and show what it grants.

    With --log, the log goes to NATS. All that came after the backup is undone, except what
    --keep-revocations keeps.
    """
    if allow_incomplete and newer is None:
        raise click.UsageError("--allow-incomplete goes only with --keep-revocations")
    backed_up = load_settings({"dir": source}, {})  # Raises if its config.toml is invalid.
    origin, folder = Folder(source), settings.folder

    def approve(review: Review) -> None:
        if review.comparison and review.comparison.doubts and not allow_incomplete:
            for line in restore_report.doubts(review.comparison):
                status(line)
            raise failure("nothing was restored; to go on all the same, add --allow-incomplete")

    async def copy() -> None:
        async with nullcontext() if newer is None else open_newer(newer, settings, origin) as log:
            if dry_run:
                survey, review = await folders.preview(origin, folder, log)
            else:
                survey, review = await folders.restore(origin, folder, settings, log, approve)
        place = settings.dir if settings.log is None else f"the log on NATS, for {settings.dir}"
        verb = "Would restore" if dry_run else "Restored"
        click.echo(f"{verb} {source} to {place}.\n{summary(survey)}")
        # Scripts may parse a real restore's standard output, so its report goes to the other.
        for line in restore_report.lines(review, time.time_ns(), in_full=dry_run):
            click.echo(escape(line), err=not dry_run)

    _run(copy())
    if not dry_run and (settings.witnesses or backed_up.witnesses):
        reset = f"pubsub-sgx witness reset --dir {shlex.quote(str(settings.dir))}"
        status(
            f"Witnesses keep a broker from starting on a restored log: run `{reset}`, and have "
            "their keepers accept its code."
        )


def _run(work: Coroutine[Any, Any, None]) -> None:
    """Run the work. SIGTERM cancels it as Ctrl-C does, so that it removes its partial output."""
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores SIGINT.
    asyncio.run(work)
