"""`pubsub-sgx policy`: who may see the org's events."""

from pathlib import Path
from typing import IO, Any

import click

from pubsub_cli.conditions import Condition, if_match_option, with_condition, with_etag_option
from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.inputs import InputFile, read_document, standard_input
from pubsub_cli.output import failure, print_json_lines, show_warnings, status


@click.group()
def policy() -> None:
    """Manage who may see your org's events. Needs the grant role."""


@policy.command()
@click.argument("policy_id", metavar="ID")
@click.argument("file", type=InputFile(), required=False)
@with_condition
@with_connection
def put(connect: Connect, policy_id: str, file: IO[bytes] | None, condition: Condition) -> None:
    """Install or replace policy ID.

    \b
    FILE, or else standard input, has its JSON:
      {"group": "org:port", "filter": [], "fields": ["id", "lat", "lon"]}

    If it has an "etag", as `policy get` gives, it is refused once someone else has changed the
    policy.
    """
    if file is None:
        file = standard_input()
        if file.isatty() or (policy_id.endswith(".json") and Path(policy_id).is_file()):
            raise click.UsageError("give the policy an id, and then its file: put ID FILE")
    document = _read_policy(file, policy_id)
    with connect() as client:
        stored = client.put_policy(policy_id, document, **condition)
    show_warnings(stored.get("warnings", []))
    print_json_lines([stored])


@policy.command()
@click.argument("policy_id", metavar="ID")
@with_connection
def get(connect: Connect, policy_id: str) -> None:
    """Print policy ID with its etag, to edit and put back safely."""
    with connect() as client:
        print_json_lines([client.get_policy(policy_id, with_etag=True)])


@policy.command("list")
@with_etag_option
@click.option("--org", metavar="ORG", help="Only those that can cover anyone in this org.")
@with_connection
def list_(connect: Connect, with_etag: bool, org: str | None) -> None:
    """Print the policies, one JSON object a line."""
    with connect() as client:
        print_json_lines(client.list_policies(with_etag=with_etag, org=org))


@policy.command()
@click.argument("policy_id", metavar="ID")
@if_match_option
@with_connection
def delete(connect: Connect, policy_id: str, if_match: str | None) -> None:
    """Withdraw policy ID, from open streams too."""
    with connect() as client:
        client.delete_policy(policy_id, if_match=if_match)
    status(f"Deleted policy {policy_id}.")


def _read_policy(file: IO[bytes], policy_id: str) -> Any:
    document = read_document(file, "policy", '{"group": "org:port"}')
    # A line of `policy list` has the id in it, and should go back in as it is.
    if isinstance(document, dict) and document.pop("id", policy_id) != policy_id:
        raise failure('the "id" in the policy is not the ID given; remove it, or make them agree')
    return document
