"""`pubsub-sgx index`: the paths by whose values the org's events are indexed."""

import time

import click

from pubsub_cli.conditions import Condition, if_match_option, with_condition, with_etag_option
from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.output import print_json_lines, show_warnings, status
from pubsub_sgx import Client, Index

_POLL_S = 0.5


@click.group()
def index() -> None:
    """Manage your org's indexes. Needs the grant role."""


@index.command()
@click.argument("name")
@click.argument("path", required=False)
@click.option("--wait", is_flag=True, help="Return once the retained events are indexed.")
@with_condition
@with_connection
def put(connect: Connect, name: str, path: str | None, wait: bool, condition: Condition) -> None:
    """Index the org's events by the values at PATH.

    PATH defaults to NAME. The index speeds up the queries and replays that test PATH with = or in,
    and `latest --by PATH`. It changes no answer.
    """
    with connect() as client:
        stored = client.put_index(name, path, **condition)
        show_warnings(stored.get("warnings", []))
        print_json_lines([_once_ready(client, stored) if wait else stored])


@index.command()
@click.argument("name")
@with_connection
def get(connect: Connect, name: str) -> None:
    """Print index NAME, with its etag and whether it is ready."""
    with connect() as client:
        print_json_lines([client.get_index(name, with_etag=True)])


@index.command("list")
@with_etag_option
@with_connection
def list_(connect: Connect, with_etag: bool) -> None:
    """Print the indexes, one JSON object a line."""
    with connect() as client:
        print_json_lines(client.list_indexes(with_etag=with_etag))


@index.command()
@click.argument("name")
@if_match_option
@with_connection
def delete(connect: Connect, name: str, if_match: str | None) -> None:
    """Delete index NAME. Its events stay."""
    with connect() as client:
        client.delete_index(name, if_match=if_match)
    status(f"Deleted index {name}.")


def _once_ready(client: Client, stored: Index) -> Index:
    if not stored["ready"]:
        status(f"Indexing the retained events by {stored['path']}. That goes on after Ctrl-C too.")
    while not stored["ready"]:
        time.sleep(_POLL_S)
        stored = client.get_index(stored["name"], with_etag="etag" in stored)
    return stored
