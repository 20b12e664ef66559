"""Turns the exception that stopped a command into one line, which holds no tenant's data."""

import click

from pubsub_schemas.errors import BrokerError, describe_bug


def first_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def describe(error: BaseException) -> str:
    error = first_cause(error)
    if isinstance(error, BrokerError | click.ClickException):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    return f"pubsub-sgx met a fault of its own; please report it ({describe_bug(error)})"
