"""Scrapes a proxy's metrics throughout a run, since operators need them most during a fault."""

from __future__ import annotations

from prometheus_client.parser import text_string_to_metric_families

from chaos import workload

_PAUSE_S = 0.25


async def scrape(harness, proxy):
    while await harness.goes_on_after(_PAUSE_S):
        answer = await harness.attempt(workload.OPERATOR, proxy, "GET", "/metrics", timeout_s=4)
        if answer is None:
            continue
        if answer.is_success and "pubsub_sgx_log_up" in _names(answer.text):
            harness.history.scrapes += 1
        else:
            harness.report("wrong_answer", f"/metrics of {proxy} gave {answer.text[:200]}")


def _names(text):
    return {family.name for family in text_string_to_metric_families(text)}
