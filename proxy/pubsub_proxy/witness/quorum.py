"""What a proxy concludes from its witnesses' answers. There is no I/O here, and no clock."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from pubsub_proxy.witness.messages import EMPTY, Head, Voucher


class Standing(Enum):
    """How a voucher's record relates to this proxy's log."""

    HELD = auto()
    TRIMMED = auto()  # Retention has dropped the record of that number.
    MISSING = auto()  # The log ends before it.
    REPLACED = auto()  # The log has another record of that number.


class View(NamedTuple):
    voucher: Voucher
    standing: Standing


def majority_of(count: int) -> int:
    return count // 2 + 1


def standing_of(head: Head, last: int, digest: bytes | None) -> Standing:
    """`last` is the log's last number, as read after the witness answered.

    `digest` is the hash of the log's record of that number, if the log still has one.
    """
    if head == EMPTY or head.digest == digest:
        return Standing.HELD
    if head.number > last:
        return Standing.MISSING
    return Standing.TRIMMED if digest is None else Standing.REPLACED


class Quorum:
    """What each witness has answered, by its place in the settings.

    An answer becomes a view once it is compared with the log. That costs reads, and anyone can make
    an epoch's first voucher, so only the answers of heeded witnesses are compared.
    """

    def __init__(self, count: int) -> None:
        self.majority = majority_of(count)
        self.answers: dict[int, Voucher] = {}
        self.views: dict[int, View] = {}

    def goes_back(self, witness: int, voucher: Voucher) -> bool:
        """Only a liar does. Its view outlasts any answers of epochs that no majority shares."""
        if (view := self.views.get(witness)) is None:
            return False
        return view.voucher.epoch == voucher.epoch and voucher.head.number < _number(view)

    def is_heeded(self, witness: int) -> bool:
        """Whether its latest answer is in the epoch of a majority's."""
        epoch = self.answers[witness].epoch
        return sum(each.epoch == epoch for each in self.answers.values()) >= self.majority

    def needs_comparing(self, witness: int) -> bool:
        answer, view = self.answers[witness], self.views.get(witness)
        is_known = view and (view.voucher.epoch, view.voucher.head) == (answer.epoch, answer.head)
        return self.is_heeded(witness) and not is_known

    def current(self) -> dict[int, View]:
        """The views in the epoch that a majority shares. There are none if no majority does."""
        for epoch in {view.voucher.epoch for view in self.views.values()}:
            views = {i: view for i, view in self.views.items() if view.voucher.epoch == epoch}
            if len(views) >= self.majority:
                return views
        return {}

    def objections(self) -> dict[int, View]:
        """One is proof of a rollback, since the broker signed its voucher for a record on disk."""
        lost = Standing.MISSING, Standing.REPLACED
        return {i: view for i, view in self.current().items() if view.standing in lost}

    def is_confirmed(self) -> bool:
        """Whether a majority has answered, and the log holds what they hold.

        Some voucher of every majority is for a record that is not trimmed. If none is, then a
        witness lies, or the log was trimmed by a proxy without witnesses, and nothing can be told.
        """
        latest = max(self.current().values(), key=_number, default=None)
        return latest is not None and latest.standing is Standing.HELD and not self.objections()

    def witnessed(self) -> int:
        """The latest record of this log that a majority is known to hold."""
        held = [_number(each) for each in self.current().values() if each.standing is Standing.HELD]
        return sorted(held)[-self.majority] if len(held) >= self.majority else 0

    def offer(self, witness: int, head: Head) -> Voucher | None:
        """The voucher to sign for that witness, if any. `head` must be on disk."""
        view = self.current().get(witness)
        if view is None or _number(view) >= head.number or not self.is_confirmed():
            return None
        return Voucher(view.voucher.epoch, view.voucher.head, head)


def _number(view: View) -> int:
    return view.voucher.head.number
