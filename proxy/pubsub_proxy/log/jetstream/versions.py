"""Which NATS servers are new enough for the log. It needs, from version:

2.10.0   stream metadata, and `sync_always` in a server's report
2.11.0   direct gets of many messages at once, and the server's version in stream metadata
2.11.9   `leader_since`, which only a leader that has caught up with the stream reports
"""

from __future__ import annotations

import re

_MINIMUM = (2, 11, 9)
_VERSION = re.compile(r"([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})")


def too_old(version: str) -> str | None:
    """A phrase for an error message if that version is too old, and otherwise None."""
    found = _VERSION.match(version)
    if found is None or tuple(map(int, found.groups())) >= _MINIMUM:
        return None
    return f"version {found[0]}, but the log needs {'.'.join(map(str, _MINIMUM))} or later"
