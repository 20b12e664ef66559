"""Finds out whether the servers that hold the log sync each write before they acknowledge it."""

from __future__ import annotations

import asyncio
from contextlib import suppress

import orjson

from pubsub_proxy.log.jetstream.connection import NatsConnection
from pubsub_proxy.log.jetstream.stream import Document

# This subject is the system account's. The shipped configs export it to the broker's account.
_SERVER_REPORTS = "$SYS.REQ.SERVER.PING.JSZ"
_ANSWERS_S = 1
_RISK = "so a power cut can lose acknowledged events"


async def warnings(connection: NatsConnection, infos: list[Document]) -> list[str]:
    """Ways in which NATS could lose the log. `infos` are its streams' STREAM.INFO answers."""
    clusters = [info.get("cluster") or {} for info in infos]
    holders = {cluster.get("leader", "") for cluster in clusters}
    holders |= {each["name"] for cluster in clusters for each in cluster.get("replicas") or []}
    syncs = await _ask(connection, holders)
    found = []
    if lazy := sorted(name for name in syncs if not syncs[name]):
        found.append(
            f"NATS does not sync each write to disk (on {', '.join(lazy)}), {_RISK}; "
            "set `sync_interval: always`"
        )
    if silent := sorted(holders - syncs.keys()):
        found.append(
            f"cannot confirm that NATS syncs each write to disk (on {', '.join(silent)}). By "
            f"default it does not, {_RISK}; set `sync_interval: always`, and import "
            f"{_SERVER_REPORTS} as nats/single.conf does"
        )
    for info, cluster in zip(infos, clusters, strict=True):
        if cluster.get("name") and info["config"]["num_replicas"] < 3:
            found.append(
                f"the NATS stream {info['config']['name']} stops with the loss of one server; "
                "give it 3 replicas"
            )
    return found


async def _ask(connection: NatsConnection, names: set[str]) -> dict[str, bool]:
    """Whether each of these servers syncs every write. Those that do not answer are left out."""
    syncs: dict[str, bool] = {}
    with suppress(ConnectionError, TimeoutError, ValueError, KeyError, TypeError):
        async with asyncio.timeout(_ANSWERS_S), connection.ask(_SERVER_REPORTS, b"") as replies:
            while len(syncs) < len(names):
                report = orjson.loads((await anext(replies)).data)
                if (name := report["server"]["name"]) in names:
                    syncs[name] = report["data"]["config"].get("sync_always", False)
    return syncs
