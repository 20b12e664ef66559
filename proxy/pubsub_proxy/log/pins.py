"""Opens records that are not next to one another. It does no I/O.

That a record decrypts proves only that a proxy of this log sealed it under that number. An append
that lost its race does so too, as does a record that a restore undid. So a record must also be
named by the hash in the next one, which takes reading that and hashing this, or else have a pin.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from pubsub_proxy.log.records import Record, decode_entries
from pubsub_proxy.log.sealing import LogDamaged, Sealer, tag_of


class Pin(NamedTuple):
    """What an earlier read has verified of a record. It must be kept where no host can change it.

    Only a holder of the key can make a record that decrypts, and no two that are sealed have the
    same tag. So the record that decrypts with this tag is the one that had this hash.
    """

    tag: bytes  # Of AES-GCM.
    digest: bytes


Pins = Mapping[int, Pin]  # By the record's number.


def agrees(record: Record, pins: Pins) -> bool:
    return record.number not in pins or record.digest == pins[record.number].digest


def needed_for(numbers: Iterable[int], pins: Pins) -> list[int]:
    """The blobs that it takes to verify those records."""
    needed = (each for n in numbers for each in ([n] if n in pins else [n, n + 1]))
    return list(dict.fromkeys(needed))


def open_each(
    sealer: Sealer, numbers: Iterable[int], pins: Pins, blobs: Mapping[int, bytes]
) -> Iterator[Record]:
    """It ends before the first record that those blobs do not verify."""
    for number in numbers:
        if (record := _verified(sealer, number, pins.get(number), blobs)) is None:
            return
        yield record


def _verified(
    sealer: Sealer, number: int, pin: Pin | None, blobs: Mapping[int, bytes]
) -> Record | None:
    blob = blobs.get(number, b"")
    with suppress(LogDamaged):
        if pin is None:
            pair = [blob, blobs.get(number + 1, b"")]
            [(digest, content), _] = sealer.open_chain(number, pair, None)
        elif tag_of(blob) == pin.tag:
            digest, (_, content) = pin.digest, sealer.open(number, blob)
        else:
            return None
        return Record(number, digest, decode_entries(number, content), content, tag_of(blob))
    return None
