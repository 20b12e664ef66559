"""Opens the log that `restore --keep-revocations` names, even one that no broker would start on."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from pubsub_cli.log_source import Opened, open_source
from pubsub_cli.settings import Settings, load_settings
from pubsub_proxy.backup import folders
from pubsub_proxy.backup.newer_state import NewerLog, OpenLog
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log.high_water_mark import HighWaterMark
from pubsub_proxy.log.sealing import LogDamaged
from pubsub_proxy.log.sqlite import SqliteStore, mark_of
from pubsub_schemas.errors import Invalid

_FLAG = "--keep-revocations"


@asynccontextmanager
async def open_newer(name: str, settings: Settings, backup: Folder) -> AsyncIterator[NewerLog]:
    """`name` is a folder, or the URLs of NATS. `settings` are those of the restore."""
    keys = folders.keys_for(backup, settings.folder)
    if "://" in name:
        async with open_source(replace(settings, log=name), keys.log_id) as (source, place):
            yield NewerLog(OpenLog(source, keys), place)
        return
    # Variables are left out, since they say where the restored log goes.
    own = load_settings({"dir": Path(name)}, {})
    folder = own.folder
    if own.log is None and not (folder.log.is_file() and folder.log.stat().st_size):
        fix = "give a broker's folder, a later backup, or the URL of NATS"
        raise Invalid(_FLAG, f"there is no log in {folder.log.parent}", fix)
    if folder.keys.exists():
        if folder.log_keys().log_id != keys.log_id:
            raise Invalid(_FLAG, f"{name} is of another log", "give the broker of this backup")
        keys = folder.log_keys()  # They may have been rotated since.
    has_lost_its_end = False
    async with AsyncExitStack() as stack:
        opened = None
        if own.log is not None or folders.is_writable(folder):
            with suppress(LogDamaged):  # Raised for a log that is shorter than its mark says.
                fix = f"stop the broker that runs on {name}"
                opened = await stack.enter_async_context(open_source(own, keys.log_id, fix))
        if opened is None:
            copy = folders.copy_of_log(folder, Path(stack.enter_context(TemporaryDirectory())))
            store = await stack.enter_async_context(aclosing(SqliteStore(copy)))
            opened = Opened(store, str(folder.log))
            has_lost_its_end = _is_short(folder, await store.last())
        yield NewerLog(OpenLog(opened.source, keys), opened.place, folder, has_lost_its_end)


def _is_short(folder: Folder, last: int) -> bool:
    try:
        HighWaterMark(mark_of(folder.log)).check(last)
    except LogDamaged:
        return True
    return False
