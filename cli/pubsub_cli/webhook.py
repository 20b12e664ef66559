"""`pubsub-sgx webhook`: the URLs to which the broker sends the caller's events."""

from typing import IO

import click

from pubsub_cli.conditions import Condition, if_match_option, with_condition, with_etag_option
from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.durations import delay_option, every_option
from pubsub_cli.output import print_json_lines, show_warnings, status


@click.group()
def webhook() -> None:
    """Manage your webhooks. Needs the subscribe role."""


@webhook.command()
@click.argument("webhook_id", metavar="ID")
@click.argument("receiver", metavar="URL")
@click.option("--subscription", metavar="ID", help="Carry this one.  [default: all of yours]")
@click.option("--after", metavar="CURSOR", help="Start a new webhook after this cursor, or 'now'.")
@click.option(
    "--receiver-ca",
    type=click.File(errors="replace", encoding="utf-8"),
    help="PEM file of the CA of URL's certificate.  [default: the system's CAs]",
)
@click.option("--by", metavar="PATH", help="The field that is the key for --every.")
@every_option
@delay_option
@with_condition
@with_connection
def put(
    connect: Connect,
    webhook_id: str,
    receiver: str,
    subscription: str | None,
    after: str | None,
    receiver_ca: IO[str] | None,
    by: str | None,
    every_s: int,
    delay_s: int,
    condition: Condition,
) -> None:
    """Have the broker POST your events to URL.

    It prints the webhook, with the secret that signs its requests. The webhook lasts as long as
    your credential: put it again with a newer one, and it keeps its position and its secret.
    """
    if bool(every_s) != (by is not None):
        raise click.UsageError("--every and --by go together, as in --every 1m --by id")
    with connect() as client:
        if subscription is None and next(client.list_subscriptions(), None) is None:
            status("You have no subscription, so it gets nothing yet; see `subscription put`.")
        stored = client.put_webhook(
            webhook_id,
            receiver,
            subscription=subscription,
            after=after,
            ca=None if receiver_ca is None else receiver_ca.read(),
            every_s=every_s or None,
            by=by,
            delay_s=delay_s,
            **condition,
        )
    show_warnings(stored.get("warnings", []))
    print_json_lines([stored])


@webhook.command()
@click.argument("webhook_id", metavar="ID")
@with_connection
def get(connect: Connect, webhook_id: str) -> None:
    """Print webhook ID, with its state, lag and last error."""
    with connect() as client:
        print_json_lines([client.get_webhook(webhook_id, with_etag=True)])


@webhook.command("list")
@with_etag_option
@with_connection
def list_(connect: Connect, with_etag: bool) -> None:
    """Print your webhooks, one JSON object a line."""
    with connect() as client:
        print_json_lines(client.list_webhooks(with_etag=with_etag))


@webhook.command()
@click.argument("webhook_id", metavar="ID")
@if_match_option
@with_connection
def delete(connect: Connect, webhook_id: str, if_match: str | None) -> None:
    """Delete webhook ID. Its subscription stays."""
    with connect() as client:
        client.delete_webhook(webhook_id, if_match=if_match)
    status(f"Deleted webhook {webhook_id}.")
