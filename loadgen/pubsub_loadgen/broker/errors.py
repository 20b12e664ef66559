"""Why a run gives no figures."""

from __future__ import annotations

import importlib
from collections.abc import Coroutine
from typing import Any, TypeVar

import uvloop

from pubsub_schemas.errors import BrokerError

T = TypeVar("T")


class RunFailed(BrokerError):
    code = "run_failed"


class WrongDelivery(RunFailed):
    code = "wrong_delivery"

    def __init__(self, problem: str) -> None:
        super().__init__(problem, "this is a fault in the broker, so the run gives no figures")


def require(module: str) -> None:
    """For the packages that only benchmarks need."""
    try:
        importlib.import_module(module)
    except ImportError:
        fix = 'run `pip install ".[bench]"` in the checkout'
        raise RunFailed(f"this benchmark needs the Python module {module}", fix) from None


def run(main: Coroutine[Any, Any, T]) -> T:
    """Run on uvloop, and raise a task's failure bare rather than in its group."""
    try:
        return uvloop.run(main)
    except ExceptionGroup as group:
        error: Exception = group
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    raise error
