"""A scenario: the steps of one trial, by phase, and the broker that they are taken on."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pubsub_loadgen.broker.isolation.steps import PartnersOnly, Step


@dataclass(frozen=True)
class Scenario:
    """What the costly org does, and whom it does it to."""

    name: str
    victims: tuple[Step, ...] = ()  # Other orgs' preparations, taken before anything is measured.
    setup: tuple[Step, ...] = ()  # Taken in order.
    load: tuple[Step, ...] = ()  # Taken all at once.
    flags: tuple[str, ...] = ()  # For `serve`.
    cluster: bool = False  # The log is on JetStream, and the costly org has a proxy of its own.

    def with_partners_only(self) -> Scenario:
        return replace(self, victims=(*self.victims, PartnersOnly()))

    @property
    def has_partners_only(self) -> bool:
        return PartnersOnly() in self.victims
