"""What commands print: NDJSON, findings, status lines and errors.

Much of that text comes from other parties. All of it is escaped, so that it can neither control
the terminal nor split a line.
"""

import dataclasses
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

import click
import orjson

if TYPE_CHECKING:  # Commands that are no clients start faster without it.
    from pubsub_sgx import Event

# Control characters, line and paragraph separators, and the marks that reorder text.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


class Finding(NamedTuple):
    """One line of a report. `doctor` finds a FAULT, and `diagnose` a CAUSE of missing events."""

    level: Literal["ok", "note", "FAULT", "CAUSE"]
    text: str
    fix: str = ""


def require_output() -> None:
    if sys.stdout is None:
        raise failure("standard output is closed; send it to a file or a pipe")


def print_json_lines(values: Iterable[object]) -> None:
    """Write NDJSON to standard output, in UTF-8 whatever the locale, with no buffering."""
    require_output()
    # Python's buffer would be flushed again on exit, into a pipe that may be closed or stalled.
    unwritten = memoryview(b"".join(map(_json_line, values)))
    while unwritten:
        unwritten = unwritten[os.write(sys.stdout.fileno(), unwritten) :]


def print_events(events: Iterable["Event"], with_envelope: bool) -> None:
    print_json_lines(_envelope(each) if with_envelope else each.data for each in events)


def report(findings: Iterable[Finding]) -> None:
    """Print each as it comes, and exit with 1 if any is a fault or a cause."""
    is_well = True
    for level, text, fix in findings:
        click.echo(f"{level:6}{escape(text)}" + (f"\n      Fix: {escape(fix)}" if fix else ""))
        is_well &= level in ("ok", "note")
    if not is_well:
        raise click.exceptions.Exit(1)


def status(message: str) -> None:
    # A progress bar replaces sys.stderr to keep its line clear, and click would write past that.
    click.echo(escape(message), file=sys.stderr, err=True)


def confirm(consequence: str, *, is_confirmed: bool) -> None:
    """Say what is about to happen. Unless `--yes` has confirmed it, ask, or fail in a pipe."""
    status(consequence)
    if is_confirmed:
        return
    if sys.stdin is None or not sys.stdin.isatty():
        raise failure("nothing was done, as there is no terminal to ask on; to go ahead, add --yes")
    click.confirm("Go ahead?", abort=True, err=True)


def show_warnings(warnings: Iterable[Mapping[str, object]]) -> None:
    for warning in warnings:
        status(f"Warning ({warning['code']}): {warning['detail']}")


def failure(message: str) -> click.ClickException:
    return click.ClickException(escape(message))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(text: str, chars_max: int = 100) -> str:
    return text if len(text) <= chars_max else text[: chars_max - 1] + "…"


def json_text(value: object) -> str:
    return _json_line(value)[:-1].decode()


def _envelope(event: "Event") -> dict[str, object]:
    members = ((field.name, getattr(event, field.name)) for field in dataclasses.fields(event))
    return {name: value for name, value in members if value not in (None, [])}


def _json_line(value: object) -> bytes:
    try:
        line = orjson.dumps(value)
    except orjson.JSONEncodeError:  # orjson refuses integers past 64 bits.
        line = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
    if not line.isascii() or b"\x7f" in line:
        line = escape(line.decode()).encode()
    return line + b"\n"


def escape(text: str) -> str:
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
