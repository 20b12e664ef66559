"""`pubsub-sgx subscription`: the filters that the broker keeps for the caller."""

import click

from pubsub_cli.conditions import Condition, if_match_option, with_condition, with_etag_option
from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.output import print_json_lines, show_warnings, status
from pubsub_cli.typed_filters import parse_typed_filter
from pubsub_sgx.internal import Start


@click.group()
def subscription() -> None:
    """Manage your stored subscriptions. Needs the subscribe role."""


@subscription.command()
@click.argument("subscription_id", metavar="ID")
@click.argument("constraints", nargs=-1, required=True)
@click.option(
    "--start",
    type=click.Choice(["now", "earliest"]),
    default="now",
    show_default=True,
    help="Where a new subscription begins. One that exists keeps its start.",
)
@with_condition
@with_connection
def put(
    connect: Connect,
    subscription_id: str,
    constraints: tuple[str, ...],
    start: Start,
    condition: Condition,
) -> None:
    """Store a subscription, or replace its filter.

    \b
    CONSTRAINTS are as for `subscribe`, and '[]' matches every event:
      pubsub-sgx subscription put warm 'temp > 8'
    """
    wanted = parse_typed_filter(constraints)
    with connect() as client:
        stored = client.put_subscription(subscription_id, wanted, start=start, **condition)
    show_warnings(stored.get("warnings", []))
    print_json_lines([stored])


@subscription.command()
@click.argument("subscription_id", metavar="ID")
@with_connection
def get(connect: Connect, subscription_id: str) -> None:
    """Print subscription ID, with its etag."""
    with connect() as client:
        print_json_lines([client.get_subscription(subscription_id, with_etag=True)])


@subscription.command("list")
@with_etag_option
@with_connection
def list_(connect: Connect, with_etag: bool) -> None:
    """Print your subscriptions, one JSON object a line."""
    with connect() as client:
        print_json_lines(client.list_subscriptions(with_etag=with_etag))


@subscription.command()
@click.argument("subscription_id", metavar="ID")
@if_match_option
@with_connection
def delete(connect: Connect, subscription_id: str, if_match: str | None) -> None:
    """Delete subscription ID, which ends the streams of it alone."""
    with connect() as client:
        client.delete_subscription(subscription_id, if_match=if_match)
    status(f"Deleted subscription {subscription_id}.")
