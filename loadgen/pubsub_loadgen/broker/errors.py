"""The errors that end a broker benchmark without a result, and helpers that raise them."""

from __future__ import annotations

import importlib
from collections.abc import Coroutine
from typing import Any, TypeVar

import uvloop

from pubsub_schemas.errors import BrokerError

T = TypeVar("T")


class RunFailed(BrokerError):
    """The benchmark could not be completed."""

    code = "run_failed"


class WrongDelivery(RunFailed):
    """The broker lost, repeated, reordered, changed or misdelivered an event."""

    code = "wrong_delivery"

    def __init__(self, problem: str) -> None:
        super().__init__(problem, "this is a fault in the broker, so the run gives no figures")


def require(module: str) -> None:
    """Raises RunFailed unless `module`, which comes with the `bench` extra, is installed."""
    try:
        importlib.import_module(module)
    except ImportError:
        fix = 'run `pip install ".[bench]"` in the checkout'
        raise RunFailed(f"this benchmark needs the Python module {module}", fix) from None


def run(main: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine on uvloop. A task's error is raised directly, not in an ExceptionGroup."""
    try:
        return uvloop.run(main)
    except ExceptionGroup as group:
        error: Exception = group
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    raise error
