"""Turns the setting `matcher_addresses` into the matchers that it stands for.

An entry HOST:PORT is one matcher. An entry dns+NAME:PORT is a matcher at each address of NAME, such
as the pods of a headless Service in Kubernetes. DNS is not trusted: at any address, a matcher must
show the link's certificate, whose name is the same for all of them.
"""

from __future__ import annotations

import asyncio
import logging
import socket
from collections.abc import Collection, Iterable
from typing import NoReturn

from pubsub_proxy.base.addresses import Address
from pubsub_proxy.matching.settings import MATCHERS_MAX

_PREFIX = "dns+"
_PERIOD_S = 1

logger = logging.getLogger(__name__)


class Discovery:
    def __init__(self, entries: Iterable[str]) -> None:
        """Raises InvalidSetting for an entry of neither form."""
        self._fixed: list[Address] = []
        self._found: dict[Address, list[Address]] = {}  # For each name, its latest addresses.
        for entry in entries:
            address = Address.parse(entry.removeprefix(_PREFIX), "matcher_addresses")
            if entry.startswith(_PREFIX):
                self._found[address] = []
            else:
                self._fixed.append(address)

    @property
    def addresses(self) -> list[Address]:
        return [*self._fixed, *(each for found in self._found.values() for each in found)]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for name in self._found:
                tasks.create_task(self._follow(name))

    async def _follow(self, name: Address) -> NoReturn:
        """A look-up that fails changes nothing, since matchers outlast an outage of DNS."""
        logged = None
        while True:
            try:
                answer = await _look_up(name)
            except (OSError, UnicodeError) as error:
                level, news = logging.WARNING, f"cannot be looked up ({error})"
            else:
                found = self._found[name] = choose(answer, self._found[name])
                level, news = logging.INFO, f"gives the matchers {', '.join(map(str, found))}"
            if news != logged:
                logger.log(level, "%s %s", name.host, logged := news)
            await asyncio.sleep(_PERIOD_S)


def choose(answer: Collection[Address], in_use: Collection[Address]) -> list[Address]:
    """The addresses of an answer that are to be used, at most MATCHERS_MAX, with those in use kept.

    If there are both IPv4 and IPv6 addresses, only the former count, or a matcher that has one of
    each would be taken for two.
    """
    usable = {each for each in answer if ":" not in each.host} or set(answer)
    return sorted(sorted(usable, key=lambda each: (each not in in_use, each))[:MATCHERS_MAX])


async def _look_up(name: Address) -> list[Address]:
    answer = await asyncio.get_running_loop().getaddrinfo(*name, type=socket.SOCK_STREAM)
    return [Address(str(host), name.port) for *_, (host, *_) in answer]
