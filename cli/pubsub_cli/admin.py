"""`block` and `audit`: what the admin of an org may do."""

import click

from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.output import failure, print_json_lines, status


@click.group()
def block() -> None:
    """Shut identities of your org out. Needs the admin role."""


@block.command()
@click.argument("name")
@with_connection
def put(connect: Connect, name: str) -> None:
    """Refuse every credential of NAME, and close its streams."""
    if "/" in name:
        fix = "give its name alone, or shut another org out with a policy"
        raise failure(f"a block reaches only identities of your own org; {fix}")
    with connect() as client:
        org = client.whoami()["org"]
        client.block(name)
    status(f"Blocked {org}/{name}.")


@block.command("list")
@with_connection
def list_(connect: Connect) -> None:
    """Print the blocks, one JSON object a line."""
    with connect() as client:
        print_json_lines(client.list_blocks())


@block.command()
@click.argument("name")
@with_connection
def delete(connect: Connect, name: str) -> None:
    """Admit NAME again, with a credential newer than the block."""
    with connect() as client:
        client.unblock(name)
    status(f"Lifted the block of {name}. Credentials from before the block stay refused.")


@click.command()
@with_connection
def audit(connect: Connect) -> None:
    """Print who changed your org's policies and blocks.

    It prints one JSON object a line, oldest first. Needs the admin role.
    """
    with connect() as client:
        print_json_lines(client.audit())
