"""Topics: their names, MQTT's topic filters, and how an event carries one.

While an event is matched, its topic is one more member, at `paths.TOPIC`. So filters, views and
erasures treat it as they do any field. In the log and on the link, an event with a topic is a JSON
array that starts with the topic and ends with the event.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from pubsub_schemas.errors import Invalid
from pubsub_schemas.limits import Limits
from pubsub_schemas.paths import TOPIC_MEMBER, Event

# Control characters, surrogates and noncharacters. MQTT lets a client close its connection on
# receiving one, so a message that had any could keep another org's subscribers from reading on.
UNFIT = "\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef" + "".join(
    chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF)
)
_UNFIT_CHARACTER = re.compile(f"[{UNFIT}]")
# Printable ASCII without + and #, and with no $ at the start.
_is_plain_topic = re.compile(r'[ !"%-*,-~][ !"$-*,-~]*').fullmatch
_PARTIAL_WILDCARD = re.compile(r"[^/][+#]|\+[^/]|#.", re.DOTALL)


def check_topic(topic: Any, limits: Limits, place: str = "topic") -> str:
    if type(topic) is str and len(topic) <= limits.max_topic_bytes and _is_plain_topic(topic):
        return topic  # Every MQTT message comes here, and the checks below take four times as long.
    _check_text(topic, place, Invalid)
    if len(topic.encode()) > limits.max_topic_bytes:
        raise Invalid(place, f"it has over {limits.max_topic_bytes} bytes", "shorten it")
    if "+" in topic or "#" in topic:
        raise Invalid(place, "a topic cannot have + or #", "keep wildcards for topic filters")
    if topic[0] == "$":
        raise Invalid(place, "topics that start with $ are the broker's", "start it otherwise")
    return str(topic)


def check_topic_filter(text: Any, place: str = "filter", error: type[Invalid] = Invalid) -> str:
    _check_text(text, place, error)
    if _PARTIAL_WILDCARD.search(text):
        problem = "+ must be a whole level, and # the whole last level"
        raise error(place, problem, 'write it like "trucks/+/doors/#"')
    return str(text)


def _check_text(text: Any, place: str, error: type[Invalid]) -> None:
    if not isinstance(text, str) or not text:
        raise error(place, "it is empty, or not text", 'give one like "trucks/7/position"')
    check_characters(text, place, error)


def check_characters(text: str, place: str, error: type[Invalid] = Invalid) -> None:
    """For any text that the broker passes on to MQTT clients."""
    if not text.isprintable() and _UNFIT_CHARACTER.search(text):
        raise error(place, "it has a control character, or invalid Unicode", "leave that out")


def topic_matches(topic_filter: str, topic: str) -> bool:
    """The plain definition, as in section 4.7 of MQTT 5. The filter must be valid."""
    if topic.startswith("$") and topic_filter[0] in "+#":
        return False
    levels = topic.split("/")
    for i, wanted in enumerate(topic_filter.split("/")):
        if wanted == "#":
            return True
        if i == len(levels) or wanted not in ("+", levels[i]):
            return False
    return i + 1 == len(levels)


@dataclass(frozen=True)
class Wildcards:
    """Where a topic filter has its wildcards. It is a `values.Conversion`.

    It turns a topic into the only filter with these wildcards that matches it. A topic filter is
    then a test for equality, and one lookup finds the matches among all filters of the same shape.
    """

    levels: int  # How many the filter has, without a final `#`.
    pluses: tuple[int, ...]
    ends_in_hash: bool

    @classmethod
    def of(cls, topic_filter: str) -> Wildcards | None:
        """None if the filter has none."""
        levels = topic_filter.split("/")
        ends_in_hash = levels[-1] == "#"
        pluses = tuple([i for i, level in enumerate(levels) if level == "+"])
        is_exact = not pluses and not ends_in_hash
        return None if is_exact else cls(len(levels) - ends_in_hash, pluses, ends_in_hash)

    def __call__(self, topic: Any) -> str | None:
        if not isinstance(topic, str):
            return None
        levels = topic.split("/", self.levels)
        if self.ends_in_hash and len(levels) >= self.levels:
            levels[self.levels :] = ["#"]
        elif len(levels) != self.levels:
            return None
        for i in self.pluses:
            levels[i] = "+"
        return "/".join(levels)


def event_of(line: Any) -> Event:
    """The event to match, from one parsed line of the log. It may alter that line."""
    event: Event = line
    if type(line) is list:
        event = line[-1]
        event[TOPIC_MEMBER] = line[0]
    return event


def with_topic(data: Event, topic: str | None) -> Event:
    return data if topic is None else {**data, TOPIC_MEMBER: topic}


def without_topic(event: Event) -> Event:
    """The event's own members, which are what a subscriber gets as `data`."""
    return {name: value for name, value in event.items() if name != TOPIC_MEMBER}
