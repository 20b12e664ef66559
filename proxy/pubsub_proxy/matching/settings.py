"""The settings that say which matchers there are, and how long they may take."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pubsub_proxy.base.settings import EnclaveSettings
from pubsub_schemas.errors import InvalidSetting
from pubsub_schemas.limits import MIB, setting

MATCHERS_MAX = 64

_RANGE = re.compile(r"([0-9]{1,9})(?::([0-9]{1,9}))?")


@dataclass(frozen=True)
class MatchingSettings(EnclaveSettings):
    cores: int | None = setting(None, "Cores that `serve` is to use", high=MATCHERS_MAX)
    matchers: int | str = setting(1, "Matchers that `serve` starts, or MIN:MAX to scale with load")
    scale_after_s: int = setting(10, "Time over which the matchers' load is measured")
    replicas: int | None = setting(
        None, "Matchers that hold each partition; unset, as many as have room", high=MATCHERS_MAX
    )
    matcher_index_bytes: int = setting(
        1536 * MIB, "Memory for one proxy's subscriptions in a matcher, past which they are split"
    )
    pypy: str | None = setting(None, "The PyPy that runs matchers, instead of the one found")
    matcher_addresses: tuple[str, ...] = setting(
        (),
        "Each matcher's HOST:PORT, for `proxy`; or dns+NAME:PORT for one at each address of NAME",
    )
    matcher_listen: str = setting("127.0.0.1:9443", "HOST:PORT that `matcher` listens on")
    matcher_timeout_s: int = setting(60, "Silence after which a busy matcher counts as dead")
    partitions: int = setting(256, "Parts into which subscriptions are hashed", high=65536)
    max_match_ms: int = setting(250, "No effect. It is accepted so that older settings still load")

    @property
    def matcher_range(self) -> tuple[int, int]:
        if found := _RANGE.fullmatch(str(self.matchers)):
            fewest, most = int(found[1]), int(found[2] or found[1])
            if 1 <= fewest <= most <= MATCHERS_MAX:
                return fewest, most
        fix = f"give a whole number from 1 to {MATCHERS_MAX}, or MIN:MAX"
        raise InvalidSetting("matchers", "this value does not suit the setting", fix)
