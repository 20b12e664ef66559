"""The settings that bound queries."""

from __future__ import annotations

from dataclasses import dataclass

from pubsub_schemas.limits import MIB, Limits, setting


@dataclass(frozen=True)
class QuerySettings(Limits):
    max_query_s: int = setting(10, "Time that one page of a query may take")
    # A query goes to a matcher again with every batch, so the ceiling bounds the link's buffers.
    max_query_bytes: int = setting(1 * MIB, "Size of a query's body", high=2 * MIB)
    max_query_items: int = setting(1000, "A query's `limit`")
    max_query_page_bytes: int = setting(16 * MIB, "Size of the events in one page of a query")
    max_query_keys: int = setting(250_000, "Distinct values of `by` that `latest` may meet")
    max_queries: int = setting(32, "Queries that a proxy works on at once; more wait")
    max_org_queries: int = setting(4, "Those of them that one org may have")
