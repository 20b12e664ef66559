"""Reads TOML as people save it, and names what is wrong with it."""

import re
import tomllib
from pathlib import Path
from typing import Any

from pubsub_schemas import strict_json
from pubsub_schemas.errors import InvalidJson, InvalidSetting
from pubsub_schemas.limits import MIB

_COMMON_MISTAKES = (
    ("\r", "end the lines with LF or CRLF"),
    ("```", "remove the Markdown fence"),
    ("\u00a0", "replace the no-break space with a plain one"),
    ("“", "use straight quotes"),
    ("\\", "put text with backslashes in 'single quotes'"),
)


def read_toml(path: Path, bytes_max: int = 16 * MIB) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(bytes_max + 1)
    if len(content) > bytes_max:
        raise InvalidSetting(str(path), "it is too large", f"keep it under {bytes_max} bytes")
    try:
        return tomllib.loads(text := strict_json.decode_text(content))
    except InvalidJson as error:
        raise InvalidSetting(
            f"{path}, {error.field}", "invalid Unicode", "save it as UTF-8"
        ) from None
    except (ValueError, RecursionError) as error:  # tomllib lets both through from deep inside.
        problem = f"this is not TOML ({error})"
        raise InvalidSetting(str(path), problem, _toml_fix(text, error)) from None


def _toml_fix(text: str, error: Exception) -> str:
    """The fix for a common mistake in the line that tomllib names, which is hard to see there."""
    found = re.search(r"at line (\d+)", str(error))
    line = re.split(r"\r?\n", text)[int(found[1]) - 1 if found else -1]
    return next((fix for mark, fix in _COMMON_MISTAKES if mark in line), "correct the TOML there")
