import json
import logging
import sys

import pytest

from pubsub_schemas.logs import JsonFormatter, TextFormatter


@pytest.fixture
def record():
    try:
        raise KeyError("secret")
    except KeyError:
        arguments = ("loop", logging.ERROR, "", 0, "task %r failed\nfuture: secret", ("é\x1b",))
        made = logging.LogRecord(*arguments, sys.exc_info())
    made.created = 1.5
    return made


@pytest.mark.parametrize("formatter", [TextFormatter(), JsonFormatter()])
def test_a_record_is_one_line_without_an_exceptions_text(record, formatter):
    [line] = formatter.format(record).splitlines()
    assert "KeyError at test_logs.py:" in line
    assert "secret" not in line


def test_the_fields_of_json(record):
    line = json.loads(JsonFormatter().format(record))
    assert line.pop("error").startswith("KeyError")
    assert line == {
        "time": "1970-01-01T00:00:01.500000Z",
        "level": "error",
        "logger": "loop",
        "pid": record.process,
        "message": "task 'é\\x1b' failed",
        "template": "task %r failed",
    }
