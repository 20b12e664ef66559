"""Makes scenarios from seeds.

A seed such as `7.30.2` is a lineage: the scenario that 7 draws, mutated by 30 and then by 2. It
stands for the same scenario for as long as this module and the tables of shapes are unchanged.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from random import Random
from typing import Any

from pubsub_loadgen.broker.isolation import receivers
from pubsub_loadgen.broker.isolation.cases import NEWCOMER
from pubsub_loadgen.broker.isolation.checker import GROUP, NUMBER
from pubsub_loadgen.broker.isolation.scenario import Scenario
from pubsub_loadgen.broker.isolation.shapes.connections import CONNECTIONS
from pubsub_loadgen.broker.isolation.shapes.events import EVENTS
from pubsub_loadgen.broker.isolation.shapes.filters import FILTERS
from pubsub_loadgen.broker.isolation.shapes.policies import POLICIES
from pubsub_loadgen.broker.isolation.shapes.requests import LISTS, REQUESTS
from pubsub_loadgen.broker.isolation.shapes.shape import LIMITS
from pubsub_loadgen.broker.isolation.steps import (
    COSTLY,
    Call,
    Expire,
    Grant,
    Hold,
    Index,
    Open,
    Page,
    Publish,
    Reindex,
    Repeat,
    RewritePolicy,
    Seek,
    Step,
    Subscribe,
    Visit,
    Webhooks,
)
from pubsub_loadgen.broker.isolation.transports import TRANSPORTS

SEED = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9}){0,200}")

_FLAGS = "--anonymous", "--selis-port", "0", "--selis-publisher", COSTLY, *receivers.FLAGS
_SHOP = "shop/app"
_GROUPS = ["*", f"*/{GROUP}", "org:shop", f"user:{_SHOP}", "org:partner-{}", "org:costly"]
# Most draws are of `tags`, since only there do queries find what events have.
_INDEXED = ["tags", "tags", "tags", "id", "goods", "lat", "text", "items.sku", NUMBER]
_SHAPES: dict[type[Step], Mapping[str, Any]] = {
    Subscribe: FILTERS,
    Grant: POLICIES,
    Publish: EVENTS,
    Call: REQUESTS,
    Hold: CONNECTIONS,
}
_COUNT_MAX: dict[type[Step], int] = {
    Subscribe: LIMITS.max_subscriptions,
    Grant: LIMITS.max_policies,
    Expire: LIMITS.max_policies,
    Publish: 100_000,
    Open: LIMITS.max_streams,
    Webhooks: LIMITS.max_streams,
    Hold: 200,
}
_CLIENTS_MAX = 256
# Bounds count * size in a newly drawn step, so that most setups finish. Mutations may go beyond it.
_DRAWN_VOLUME_MAX: dict[type[Step], int] = {
    Subscribe: 1_000_000,
    Grant: 100_000,
    Publish: 10**7,
    Hold: 10**9,
}
_DRAWN_COUNT_MAX: dict[type[Step], int] = {
    Subscribe: 50_000,
    Grant: 2000,
    Publish: 100_000,
    Hold: 200,
}
# The checker needs every grant to come before the first event. The rest is the natural order.
_SETUP_ORDER: list[type[Step]] = [Grant, Subscribe, Publish, Index, Open]


def generate(seed: str) -> Scenario:
    first, *mutations = seed.split(".")
    scenario = _draw(Random(int(first)))
    for mutation in mutations:
        scenario = _mutate(scenario, Random(int(mutation)))
    setup = sorted(scenario.setup, key=lambda step: _SETUP_ORDER.index(type(step)))
    return replace(scenario, name=seed, setup=tuple(setup))


def _draw(random: Random) -> Scenario:
    setup = [_setup_step(random) for _ in range(random.randint(1, 3))]
    load = [_load_step(random) for _ in range(random.randint(1, 3))]
    # The victims are ordinary subscribers, and mutations leave them alone. So the harm that a
    # search finds is the costly org's doing.
    shop_shape = random.choice(list(FILTERS))
    shop_size = min(FILTERS[shop_shape].size_max, 4)
    victims = (
        Subscribe(shop_shape, _up_to(random, 300), shop_size, _SHOP),
        Open(who=_SHOP),
        Open(_up_to(random, 50), "partner-{}/app"),
        NEWCOMER,
    )
    return Scenario(
        "",
        victims,
        (*setup, Open()),
        (Repeat(NEWCOMER, pause_s=0.5), *load),
        _FLAGS,
        cluster=random.random() < 0.1,
    )


def _setup_step(random: Random) -> Step:
    makers: list[Callable[[], Step]] = [
        lambda: _sized(Subscribe, random),
        lambda: _sized(Grant, random, group=random.choice(_GROUPS)),
        lambda: _publish(random),
        lambda: _open(random),
        lambda: Index(random.choice(_INDEXED)),
    ]
    return random.choices(makers, weights=[3, 3, 1, 1, 1])[0]()


def _load_step(random: Random) -> Step:
    if random.random() < 0.1:
        return _sized(Hold, random)
    if random.random() < 0.05:
        return Webhooks(random.choice(receivers.RECEIVERS), _up_to(random, _COUNT_MAX[Webhooks]))
    makers: list[Callable[[], Step]] = [
        lambda: _publish(random),
        lambda: _sized(Call, random),
        lambda: _sized(Subscribe, random),
        lambda: Visit(transport=random.choice(list(TRANSPORTS)), replay=random.random() < 0.5),
        lambda: Page(random.choice(LISTS)),
        lambda: RewritePolicy(random.choice(_GROUPS)),
        lambda: Expire(random.choice(_GROUPS), _up_to(random, 1000)),
        lambda: Seek(_up_to(random, 30)),
        lambda: Reindex(random.choice(_INDEXED)),
    ]
    step = random.choices(makers, weights=[6, 7, 1, 2, 1, 1, 1, 1, 1])[0]()
    return Repeat(step, _up_to(random, 16), random.choice([0, 0, 0.05, 0.5]))


def _publish(random: Random) -> Step:
    ways: list[dict[str, Any]] = [
        {},
        {"to": random.choice(_GROUPS)},
        {"in_flight": _up_to(random, 1000)},
    ]
    step = _sized(Publish, random, **random.choices(ways, weights=[5, 3, 2])[0])
    # Events that the quiet org asks for would measure how fast that org's own client reads.
    return _publish(random) if getattr(step, "shape", None) == "for_quiet_org" else step


def _open(random: Random) -> Open:
    return Open(
        _up_to(random, 300),
        random.choice([COSTLY, "costly/app-{}"]),
        random.choice(list(TRANSPORTS)),
        sharded=random.random() < 0.3,
        paused=random.random() < 0.3,
        delayed=random.random() < 0.3,
        throttled=random.random() < 0.3,
    )


def _sized(kind: Any, random: Random, **fields: Any) -> Step:
    """A step of a random shape. One in three is of the largest size that the limits allow."""
    shape = random.choice(list(_SHAPES[kind]))
    size_max = _SHAPES[kind][shape].size_max
    size = size_max if random.random() < 1 / 3 else _up_to(random, size_max)
    if kind in _DRAWN_COUNT_MAX:
        count_max = min(_DRAWN_COUNT_MAX[kind], _DRAWN_VOLUME_MAX[kind] // size)
        fields["count"] = max(_up_to(random, count_max), _up_to(random, count_max))
    step: Step = kind(shape=shape, size=size, **fields)
    return step


def _up_to(random: Random, limit: int) -> int:
    """From 1 to `limit`, with each order of magnitude as likely as any other."""
    return round(math.exp(random.uniform(0, math.log(max(limit, 1)))))


def _mutate(scenario: Scenario, random: Random) -> Scenario:
    """Grows, adds, replaces or removes one of the costly org's steps."""
    setup, (newcomer, *load) = list(scenario.setup), scenario.load
    steps, draw = random.choice([(setup, _setup_step), (load, _load_step)])
    change = random.choices(["grow", "add", "replace", "remove"], weights=[5, 2, 2, 1])[0]
    index = random.randrange(len(steps))
    if change == "grow" and (grown := _grown(steps[index], random)) != steps[index]:
        steps[index] = grown
    elif change == "replace":
        steps[index] = draw(random)
    elif change == "remove" and len(steps) > 1:
        del steps[index]
    else:
        steps.append(draw(random))
    return replace(scenario, setup=tuple(setup), load=(newcomer, *load))


def _grown(step: Step, random: Random) -> Step:
    """The step with one of its numbers multiplied, as far as the limits allow."""
    limits = {}
    if isinstance(step, Repeat):
        if random.random() < 0.6:
            return replace(step, step=_grown(step.step, random))
        limits["clients"] = _CLIENTS_MAX
    if type(step) in _COUNT_MAX:
        limits["count"] = _COUNT_MAX[type(step)]
    if isinstance(step, Subscribe | Grant | Publish | Call | Hold):
        limits["size"] = _SHAPES[type(step)][step.shape].size_max
    if not limits:
        return step
    name = random.choice(list(limits))
    return replace(step, **{name: min(getattr(step, name) * random.choice([3, 10]), limits[name])})
