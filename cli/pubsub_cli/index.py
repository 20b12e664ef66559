"""`pubsub-sgx index`: the paths by whose values the org's events are indexed."""

import time

import click

from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.output import print_json_lines, show_warnings, status
from pubsub_sgx import Client, Index

_POLL_S = 0.5

_if_match = click.option(
    "--if-match", metavar="ETAG", help="Only if the index still has this etag."
)


@click.group()
def index() -> None:
    """Manage your org's indexes. Needs the grant role."""


@index.command()
@click.argument("name")
@click.argument("path", required=False)
@click.option("--wait", is_flag=True, help="Return once the retained events are indexed.")
@_if_match
@click.option("--create", is_flag=True, help="Only if there is no index NAME yet.")
@with_connection
def put(
    connect: Connect, name: str, path: str | None, wait: bool, if_match: str | None, create: bool
) -> None:
    """Index the org's events by the values at PATH.

    PATH defaults to NAME. The index speeds up the queries and replays that test PATH with = or in,
    and `latest --by PATH`. It changes no answer.
    """
    if create and if_match is not None:
        raise click.UsageError("--create is for a new index, and --if-match for an existing one")
    with connect() as client:
        stored = client.put_index(
            name, path, if_match=if_match, if_none_match="*" if create else None
        )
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
@click.option("--with-etag", is_flag=True, help="Give each its etag, as `index get` does.")
@with_connection
def list_(connect: Connect, with_etag: bool) -> None:
    """Print the indexes, one JSON object a line."""
    with connect() as client:
        print_json_lines(client.list_indexes(with_etag=with_etag))


@index.command()
@click.argument("name")
@_if_match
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
