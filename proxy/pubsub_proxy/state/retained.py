"""The topics that have a retained message in the log, and the record of each one's last.

Which message a subscriber gets depends on what it may see, so the state has no payload and no view.
Earlier ones are found from the last: each `entries.PublishedRetained` names the record before it.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pubsub_proxy.state.table import encoded_size

SEVERAL = "*"  # In place of a sender. No identity has this name.

_ROW_BYTES = 64  # About what a row takes in a checkpoint, beside its topic.
_SORTED_A_STEP = 32
_NEXT = "\0"  # A text with this appended is the very next in order.
_PAST_SLASH = chr(ord("/") + 1)


class Last(NamedTuple):
    record: int
    sender: str  # Of all the topic's retained messages, or SEVERAL.


class OrgTopics:
    def __init__(self) -> None:
        self.last = OrderedDict[str, Last]()  # By topic, from the oldest record to the newest.
        # Each topic is in one of these. A search sorts the new ones in, at its own org's expense.
        self._sorted: list[str] = []
        self._unsorted = OrderedDict[str, None]()

    def matching(self, topic_filter: str, after: str) -> Iterator[str | None]:
        """The topics after that one which the filter matches, in order.

        It leaps over each range that cannot match, and yields None for the leap, so that the
        caller can pause. The table may change during a pause.
        """
        for count in range(1, len(self._unsorted) + 1):
            if self._unsorted:  # Another search may have taken the rest.
                insort(self._sorted, self._unsorted.popitem(last=False)[0])
            if count % _SORTED_A_STEP == 0:
                yield None
        wanted, start = topic_filter.split("/"), after + _NEXT
        while (topic := self._first_from(start)) is not None:
            is_match, following = _step(wanted, topic)
            yield topic if is_match else None
            if following is None:
                return
            start = following

    def put(self, topic: str, last: Last) -> bool:
        """Returns whether the topic is new."""
        old = self.last.pop(topic, None)
        if old is None:
            self._unsorted[topic] = None
        is_sole = old is None or old.sender == last.sender
        self.last[topic] = last if is_sole else Last(last.record, SEVERAL)
        return old is None

    def trim(self, number: int) -> list[str]:
        """Drops and returns the topics whose last record is no later than that one."""
        dropped = []
        while self.last and next(iter(self.last.values())).record <= number:
            dropped.append(self.last.popitem(last=False)[0])
            self._unsorted.pop(dropped[-1], None)
        if dropped:
            self._sorted = list(filter(self.last.__contains__, self._sorted))
        return dropped

    def _first_from(self, start: str) -> str | None:
        at = bisect_left(self._sorted, start)
        return self._sorted[at] if at < len(self._sorted) else None


def _step(wanted: list[str], topic: str) -> tuple[bool, str | None]:
    """Whether the filter with these levels matches, and from where a later topic may, if any."""
    levels = topic.split("/")
    for i, name in enumerate(wanted):
        if name == "#" or i == len(levels):
            return name == "#", topic + _NEXT
        if name not in ("+", levels[i]):
            exact = "/".join([*levels[:i], name])
            if topic < exact + "/":
                return False, exact if topic < exact else exact + "/"
            return False, "/".join(levels[:i]) + _PAST_SLASH if i else None
    if len(levels) == len(wanted):
        return True, topic + _NEXT
    return False, "/".join(levels[: len(wanted)]) + _PAST_SLASH


class RetainedTopics:
    def __init__(self) -> None:
        self.by_org: dict[str, OrgTopics] = {}  # None is empty.
        self.encoded_bytes = 0

    def of(self, org: str) -> Mapping[str, Last]:
        return self.by_org[org].last if org in self.by_org else {}

    def add(self, org: str, topics: Iterable[str], last: Last) -> None:
        of_org = self.by_org.get(org) or self.by_org.setdefault(org, OrgTopics())
        self.encoded_bytes += _size([topic for topic in topics if of_org.put(topic, last)])

    def trim(self, number: int) -> None:
        for org, topics in list(self.by_org.items()):
            self.encoded_bytes -= _size(topics.trim(number))
            if not topics.last:
                del self.by_org[org]


def _size(topics: list[str]) -> int:
    return encoded_size(topics) - 1 + _ROW_BYTES * len(topics) if topics else 0
