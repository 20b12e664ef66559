"""`pubsub-sgx log`: checks the sealed log, and changes its keys."""

from __future__ import annotations

import asyncio

import click

from pubsub_cli.log_source import SOURCE_SETTINGS, open_source
from pubsub_cli.output import counted, failure, status
from pubsub_cli.settings import Settings, with_settings
from pubsub_proxy.backup import survey as surveys
from pubsub_proxy.backup.survey import Survey
from pubsub_proxy.log.keys import LogKeys
from pubsub_schemas.times import format_time


@click.group()
def log() -> None:
    """Check the sealed log, and rotate its key."""


@log.command()
@with_settings(*SOURCE_SETTINGS)
def verify(settings: Settings) -> None:
    """Check the checkpoint and every retained record. The broker may be running."""
    keys = settings.folder.log_keys()
    survey, place = asyncio.run(_survey(settings, keys))
    click.echo(f"Verified {place}.\n{summary(survey)}")
    for key_id in sorted(keys.sealing_keys):
        standing = "sealing" if key_id == keys.current_id else "old"
        standing = "staged" if key_id > keys.current_id else standing
        click.echo(f"{f'Key {key_id}:':12}{standing}; {_uses(survey, key_id) or 'unused'}")


@log.command()
@click.option("--stage", is_flag=True, help="Only add the key. The next rotate seals with it.")
@with_settings()
def rotate(settings: Settings, stage: bool) -> None:
    """Seal with a new key from now on. Running proxies pick it up by themselves."""
    folder = settings.folder
    if settings.log is not None and not (stage or folder.log_keys().has_staged):
        raise failure(
            "every proxy of a shared log needs a key before any seals with it; "
            "run `pubsub-sgx log rotate --stage` first"
        )
    keys = folder.change_log_keys(LogKeys.staged if stage else LogKeys.rotated)
    if stage:
        status(f"Key {keys.newest_id} is staged.")
        status(f"Copy {folder.log_key} to every proxy, then run `pubsub-sgx log rotate`.")
    else:
        status(f"Key {keys.current_id} now seals.")
        status(f"Copy {folder.log_key} to any other proxy, and to wherever you keep the keys.")


@log.command("drop-key")
@click.argument("key_id", metavar="ID", type=int)
@with_settings(*SOURCE_SETTINGS)
def drop_key(settings: Settings, key_id: int) -> None:
    """Remove an old key that seals nothing any more."""
    folder = settings.folder
    keys = folder.log_keys()
    keys.without(key_id)  # Raises for a key that cannot be dropped, before the log is read.
    survey, place = asyncio.run(_survey(settings, keys))
    if uses := _uses(survey, key_id):
        raise failure(f"key {key_id} still seals {uses}; wait until retention has passed that")
    if survey.last_key_id != keys.current_id:
        raise failure(
            f"{place} does not end in a record of key {keys.current_id}, so a proxy may still "
            "use an older one; try again after the next write"
        )
    folder.change_log_keys(lambda latest: latest.without(key_id))
    status(f"Dropped key {key_id}. Older backups need it: one made with --no-keys has no copy.")


def summary(survey: Survey) -> str:
    count = survey.last - survey.first + 1
    span = f" ({survey.first} to {survey.last}), {counted(survey.size, 'byte')}" if count else ""
    times = f"{format_time(survey.first_ns)} to {format_time(survey.last_ns)}"
    checkpoint = survey.checkpoint_number
    rows = {
        "Records:": f"{count:,}{span}",
        "Events:": f"{survey.events:,}",
        "Written:": times if count else "never",
        "Checkpoint:": f"after record {checkpoint}" if checkpoint else "none",
        "Level:": str(survey.level),
    }
    return "\n".join(f"{name:12}{value}" for name, value in rows.items())


async def _survey(settings: Settings, keys: LogKeys) -> tuple[Survey, str]:
    async with open_source(settings, keys.log_id) as (source, place):
        return await surveys.verify(source, keys), place


def _uses(survey: Survey, key_id: int) -> str:
    uses = [counted(count, "record")] if (count := survey.records_by_key[key_id]) else []
    if survey.checkpoint_key_id == key_id:
        uses.append("the checkpoint")
    return " and ".join(uses)
