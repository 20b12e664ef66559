"""Makes a backup's folder, and a broker's folder from a backup."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path

from pubsub_proxy.backup import config, folder_files, shared_copy
from pubsub_proxy.backup.newer_state import NewerLog, OpenLog
from pubsub_proxy.backup.review import Review, review
from pubsub_proxy.backup.sqlite_copy import copy_to_sqlite
from pubsub_proxy.backup.survey import Survey, verify
from pubsub_proxy.base.files import sync_folder, write_file
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.settings import LogSettings
from pubsub_proxy.log.sqlite import SqliteStore, mark_of
from pubsub_proxy.log.store import Source
from pubsub_proxy.log.stores import open_store
from pubsub_schemas.errors import Invalid

_DRAFT = ".unfinished-"


async def back_up(
    source: Source, keys: LogKeys, folder: Folder, destination: Path, *, with_keys: bool
) -> Survey:
    _check_new(destination)
    with _draft_in(destination.parent) as draft:
        _copy_config(folder, draft, None)
        if with_keys:
            _copy_keys(folder, draft)
            write_file(draft.log_key, keys.to_json())  # The file may have been rotated since.
        survey = await copy_to_sqlite(source, keys, draft.log)
        sync_folder(draft.path)
        draft.path.rename(destination)
    sync_folder(destination.parent)
    return survey


async def restore(
    backup: Folder,
    folder: Folder,
    settings: LogSettings,
    newer: NewerLog | None = None,
    approve: Callable[[Review], None] = lambda _: None,
) -> tuple[Survey, Review]:
    """The folder may have the log's keys already, and a config.toml. They are left as they are.

    The revocations of a `newer` log are kept. `approve` may raise, and nothing is then written.
    """
    _check_is_backup(backup)
    _check_vacant(folder, needs_log=settings.log is None)
    keys = keys_for(backup, folder)
    with _draft_in(folder.path) as rest, _draft_in(folder.log.parent) as data:
        draft = Folder(rest.path, data.path)  # `data_dir` may be another disk.
        _copy_config(backup, draft, settings.log)
        if not folder.keys.exists():
            _copy_keys(backup, draft)
        async with aclosing(_open_log(backup, data.path)) as store:
            approve(reviewed := await _review(OpenLog(store, keys), backup, folder, newer))
            source = reviewed.source
            if settings.log is None:
                survey = await copy_to_sqlite(source, keys, draft.log)
                _move_in(draft, folder)
                return survey, reviewed
            survey = await verify(source, keys)
            async with aclosing(await open_store(settings, folder.log, keys.log_id)) as target:
                await shared_copy.claim(target, source, survey)
                _move_in(draft, folder)
                await shared_copy.fill(target, source, keys)
            return survey, reviewed


async def preview(backup: Folder, folder: Folder, newer: NewerLog | None) -> tuple[Survey, Review]:
    """What `restore` would return. It leaves the folder alone, which need not be vacant."""
    _check_is_backup(backup)
    keys = keys_for(backup, folder)
    with tempfile.TemporaryDirectory() as scratch:
        async with aclosing(_open_log(backup, Path(scratch))) as store:
            reviewed = await _review(OpenLog(store, keys), backup, folder, newer)
            return await verify(reviewed.source, keys), reviewed


async def _review(log: OpenLog, backup: Folder, folder: Folder, newer: NewerLog | None) -> Review:
    doubts = []
    if newer is not None and newer.folder is not None:
        doubts = list(folder_files.differences(newer.folder, backup, folder))
    return await review(log, newer, doubts, time.time_ns())


def _check_is_backup(backup: Folder) -> None:
    if not (backup.log.is_file() and backup.log.stat().st_size):
        raise Invalid(str(backup.path), "this is not a backup", "name a folder that `backup` made")


def _check_new(path: Path) -> None:
    if os.path.lexists(path):
        raise Invalid(str(path), "this exists already", "name a new folder")


def _check_vacant(folder: Folder, *, needs_log: bool) -> None:
    names = {path.name for path in folder.path.iterdir()} if folder.path.exists() else set()
    # SQLite would play an old log's write-ahead file into the new one.
    if needs_log and (taken := _database_files(folder)):
        problem = "a restore never overwrites"
        raise Invalid(str(taken[0]), problem, "move it away, or use another --dir")
    others = {n for n in names if not n.startswith(_DRAFT)} - {folder.config.name, "lost+found"}
    if others and not folder.keys.exists():
        raise Invalid(str(folder.path), "this folder is not empty", "use another --dir")


def _database_files(folder: Folder) -> list[Path]:
    paths = (Path(f"{folder.log}{suffix}") for suffix in ("", "-wal", "-shm", "-journal"))
    return [path for path in paths if os.path.lexists(path)]


def keys_for(backup: Folder, folder: Folder) -> LogKeys:
    found = [each.log_keys() for each in (folder, backup) if each.keys.exists()]
    if not found:
        fix = f"copy the broker's keys/ into {folder.path} first"
        raise Invalid(str(backup.path), "this backup has no keys", fix)
    if found[0].log_id != found[-1].log_id:
        raise Invalid(str(folder.keys), "these keys are of another log", "use another --dir")
    return found[0]


def is_writable(folder: Folder) -> bool:
    """SQLite cannot lock a file on a read-only disk, or make its write-ahead file there."""
    return os.access(folder.log, os.W_OK) and os.access(folder.log.parent, os.W_OK)


def _open_log(backup: Folder, scratch: Path) -> SqliteStore:
    return SqliteStore(backup.log if is_writable(backup) else copy_of_log(backup, scratch))


def copy_of_log(origin: Folder, scratch: Path) -> Path:
    """Copies the database without its high-water mark."""
    for path in _database_files(origin):
        shutil.copyfile(path, scratch / f"source-{path.name}")
    return scratch / f"source-{origin.log.name}"


def _copy_config(origin: Folder, draft: Folder, log: str | None) -> None:
    text = config.without_settings(folder_files.config_text(origin), folder_files.NOT_COPIED)
    if log is not None:  # Or a start without --log would begin an empty log, on SQLite.
        text = config.with_setting(text, "log", log)
    write_file(draft.config, text.encode())


def _copy_keys(origin: Folder, draft: Folder) -> None:
    draft.keys.mkdir(mode=0o700)
    for name in folder_files.key_files(origin):
        write_file(draft.path / name, (origin.path / name).read_bytes())
    draft.fill()
    for name in folder_files.named_files(origin):
        if not (target := draft.path / name).exists():
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_file(target, (origin.path / name).read_bytes())


def _move_in(draft: Folder, folder: Folder) -> None:
    """Moves the files one by one, as the folder may be a mount point, which cannot be replaced.

    The log goes before the keys. A broker refuses to start on a log without keys, whereas keys
    without a log would make it begin an empty one.
    """
    if draft.log.exists():
        _check_vacant(folder, needs_log=True)  # A broker may have started there meanwhile.
        mark_of(folder.log).unlink(missing_ok=True)  # It is of the log that this one replaces.
    rest = {path: folder.path / path.name for path in draft.path.iterdir()}
    for path, target in ({draft.config: folder.config, draft.log: folder.log} | rest).items():
        if path.exists() and not target.exists():
            path.rename(target)
            sync_folder(target.parent)


@contextmanager
def _draft_in(parent: Path) -> Iterator[Folder]:
    """A temporary folder on the same disk, so that its files can be renamed into place."""
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = Path(tempfile.mkdtemp(prefix=_DRAFT, dir=parent))
    try:
        yield Folder(path)
    finally:
        shutil.rmtree(path, ignore_errors=True)
