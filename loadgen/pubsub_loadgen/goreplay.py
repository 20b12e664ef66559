"""Events as a recording that GoReplay can replay.

A record is a line `1 ID NANOSECONDS 0`, an HTTP request, and a separator. GoReplay keeps the
intervals between the times, and supplies the host. No credential is written, so a recording can be
shared and does not expire.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

_SEPARATOR = "\n🐵🙈🙉\n".encode()
_RECORD = (
    b"1 %024x %d 0\n"
    b"POST /v1/events HTTP/1.1\r\n"
    b"Host: localhost\r\n"
    b"Content-Type: application/x-ndjson\r\n"
    b"Content-Length: %d\r\n"
    b"\r\n"
    b"%b"
)


def records(events: Sequence[bytes], batch: int, events_per_s: float) -> Iterator[bytes]:
    """`events` are JSON objects, each on one line."""
    for first in range(0, len(events), batch):
        body = b"\n".join(events[first : first + batch])
        yield _RECORD % (first, round(first * 1e9 / events_per_s), len(body), body) + _SEPARATOR
