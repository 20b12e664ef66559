"""The settings and files of a broker's folder that go with its log, and how they have changed."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

from pubsub_proxy.backup import config
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log.settings import LogSettings
from pubsub_schemas import strict_json

# With `log` or `data_dir`, a copy would use the original's log. The others may be secrets.
NOT_COPIED = [*(field.name for field in fields(LogSettings)), "data_dir", "token"]


def config_text(folder: Folder) -> str:
    return strict_json.decode_text(folder.config.read_bytes()) if folder.config.exists() else ""


def key_files(folder: Folder) -> list[Path]:
    """The paths are relative to the folder, as are those of `named_files`."""
    paths = [each for each in folder.keys.iterdir() if not each.name.startswith(".")]
    if not folder.authority.exists():  # A copy otherwise makes its ca.pem from that file.
        paths.append(folder.ca)
    return [each.relative_to(folder.path) for each in paths if each.is_file()]


def named_files(folder: Folder) -> Iterator[Path]:
    """The folder's own files that the settings of a copy name, such as a partner's CA."""
    for name in map(Path, config.texts_in(_copied_settings(folder))):
        is_inside = not name.is_absolute() and ".." not in name.parts
        if is_inside and os.access(folder.path / name, os.R_OK) and (folder.path / name).is_file():
            yield name


def differences(newer: Folder, backup: Folder, target: Folder) -> Iterator[str]:
    """How `newer` differs from what a restore leaves in `target`, where its own files stay.

    Settings and keys are in no log, but dropping a CA or an issuer is a revocation too.
    """
    if newer.config.exists():
        ours = _copied_settings(target if target.config.exists() else backup)
        theirs = _copied_settings(newer)
        if changed := [key for key in sorted(ours | theirs) if ours.get(key) != theirs.get(key)]:
            fix = f"to keep those, copy it to {target.config} first"
            yield f"its config.toml has other values for {', '.join(changed)}; {fix}"
    if newer.keys.exists():
        origin = target if target.keys.exists() else backup
        # The server's certificate renews itself, and admits nobody.
        names = {*key_files(origin), *key_files(newer), *named_files(newer)}
        for name in sorted(names - {newer.server.relative_to(newer.path)}):
            own = origin.path / name
            if not (newer.path / name).is_file():
                fix = f"to keep it so, {target.path} must first have a keys/ without that file"
                yield f"its {name} was removed; {fix}"
            elif not own.is_file() or own.read_bytes() != (newer.path / name).read_bytes():
                fix = f"to keep it, copy it and all of keys/ to {target.path} first"
                yield f"its {name} differs; {fix}"


def _copied_settings(folder: Folder) -> dict[str, object]:
    settings = tomllib.loads(config_text(folder))
    return {name: value for name, value in settings.items() if name not in NOT_COPIED}
