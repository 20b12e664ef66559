"""The flags of safe writes, which policies, partners, subscriptions, webhooks and indexes share."""

import functools
from collections.abc import Callable
from typing import Any, TypedDict

import click

Command = Callable[..., None]


class Condition(TypedDict):
    """The arguments that make one of the client's `put_` methods conditional."""

    if_match: str | None
    if_none_match: str | None


if_match_option = click.option("--if-match", metavar="ETAG", help="Only if it still has this etag.")
with_etag_option = click.option(
    "--with-etag", is_flag=True, help="Give each its etag, as `get` does."
)


def with_condition(command: Command) -> Command:
    """Add --if-match and --create, and pass the command their `condition`."""

    @if_match_option
    @click.option("--create", is_flag=True, help="Only if it does not exist yet.")
    @functools.wraps(command)
    def conditional(*, if_match: str | None, create: bool, **options: Any) -> None:
        if create and if_match is not None:
            raise click.UsageError("--create is for a new one, and --if-match for an existing one")
        condition = Condition(if_match=if_match, if_none_match="*" if create else None)
        command(condition=condition, **options)

    return conditional
