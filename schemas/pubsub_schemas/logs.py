"""Logging for a proxy or a matcher: one line on standard error for each record, as text or JSON."""

from __future__ import annotations

import json
import logging

from pubsub_schemas.errors import describe_bug
from pubsub_schemas.times import SECOND_NS, format_time


def start(as_json: bool, text_prefix: str = "") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if as_json else TextFormatter(text_prefix))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)


class TextFormatter(logging.Formatter):
    def __init__(self, prefix: str = "") -> None:
        super().__init__()
        self._prefix = prefix

    def format(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record)} {record.levelname} {self._prefix}{_message(record)}"
        return f"{line} ({bug})" if (bug := _bug(record)) else line


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": format_time(int(record.created * SECOND_NS)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": _message(record),
            "template": _first_line(str(record.msg)),
        }
        if bug := _bug(record):
            line["error"] = bug
        return json.dumps(line, separators=(",", ":"))


def _message(record: logging.LogRecord) -> str:
    return _first_line(record.getMessage())


def _first_line(text: str) -> str:
    """Drops later lines, where asyncio prints the objects involved, which can hold users' data."""
    return text.partition("\n")[0]


def _bug(record: logging.LogRecord) -> str | None:
    """Describes the record's exception without its text, which can quote a user's data."""
    error = record.exc_info[1] if record.exc_info else None
    return None if error is None else describe_bug(error)
