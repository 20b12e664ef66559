"""Feature levels, which let a cluster be upgraded one proxy at a time.

A release reads everything up to its own level, and stops at anything higher. The log's level never
falls. It is the first byte of each record and checkpoint part, so it survives trimming and goes
along with every backup. `state.feature_level` decides when it rises.

    1   the first release
    2   rewinds of the log's time; shorter ISO 8601 times; GeoJSON Features and collections;
        partners and erasures; views that transform; `expires`, `delay_s` and `description`;
        id windows; blocks of whole orgs; invitations, renewals and revocations of credentials;
        topics and retained messages; definitions of indexes; MQTT sessions; webhooks

To store something new:

1. Raise LATEST and add a line above, unless no release has had that level yet.
2. Add a subclass of `entries.Entry` with that `level`, and name it in `entries.KINDS`. A released
   kind never gains a field, since older proxies could not decode it: add a kind instead.
3. Apply it in `state.applying`, give it a table in `state.snapshot`, and an allowance in
   `state.rationing`. If it changes who may do or see what, mark it `is_witnessed`.

`PendingRecord.add` then refuses the entry until the log's level allows it.
"""

from __future__ import annotations

FIRST = 1
LATEST = 2


def level_of(blob: bytes) -> int:
    """The level of a sealed record or checkpoint part. Trust it only once the blob has opened."""
    return blob[0]
