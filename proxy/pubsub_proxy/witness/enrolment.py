"""What the owner's commands learn from the witnesses, and where a new witness may begin."""

from __future__ import annotations

import asyncio
from contextlib import closing

from pubsub_proxy.witness.link import Link, NoAnswer
from pubsub_proxy.witness.messages import Voucher
from pubsub_proxy.witness.settings import Witness


async def poll(listed: list[Witness], log_key: bytes, timeout_s: float) -> list[Voucher | NoAnswer]:
    """What each witness holds, or why that is not known. It changes nothing."""
    deadline_s = asyncio.get_running_loop().time() + timeout_s

    async def ask(witness: Witness) -> Voucher | NoAnswer:
        with closing(Link(witness, log_key)) as link:
            try:
                return await link.ask(deadline_s)
            except NoAnswer as fault:
                return fault

    return await asyncio.gather(*map(ask, listed))


def voucher_for_newcomer(answers: list[Voucher | NoAnswer]) -> Voucher | None:
    """The latest voucher, if enough witnesses answered for it to cover every answered change.

    The newcomer is one of the listed, and is added or replaces another. Either way, any half of
    those listed includes a member of every earlier majority. It may then fall behind, as any
    witness may, provided that one which it replaces has been stopped for good. A later change could
    otherwise rest on that one, and be unknown to a majority of the new list.
    """
    vouchers = [each for each in answers if isinstance(each, Voucher)]
    groups = {v.epoch: [each for each in vouchers if each.epoch == v.epoch] for v in vouchers}
    enough = [group for group in groups.values() if 2 * len(group) >= len(answers)]
    return max(enough[0], key=lambda each: each.head.number) if len(enough) == 1 else None
