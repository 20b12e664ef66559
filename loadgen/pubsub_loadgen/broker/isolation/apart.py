"""Runs a trial in a process of its own, which gives way to the broker when cores are short.

The costly org's clients stand for other machines. At the broker's priority they would delay the
quiet org by taking its processor, which is nothing that a broker could prevent. A process cannot
raise its priority again, and the next trial's broker would inherit it.
"""

from __future__ import annotations

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from pubsub_loadgen.broker.errors import RunFailed, run
from pubsub_loadgen.broker.isolation.outcome import Outcome
from pubsub_loadgen.broker.isolation.scenario import Scenario
from pubsub_loadgen.broker.isolation.trial import Options, run_trial
from pubsub_schemas.errors import BrokerError

_NICENESS = 19


def run_apart(scenario: Scenario, options: Options) -> Outcome:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        outcome = process.submit(_run, scenario, options).result()
    if isinstance(outcome, str):
        raise RunFailed(f"{scenario.name} could not be run", outcome)
    return outcome


def _run(scenario: Scenario, options: Options) -> Outcome | str:
    try:
        return run(run_trial(scenario, options, _NICENESS))
    except BrokerError as error:  # It cannot be pickled.
        return error.detail
