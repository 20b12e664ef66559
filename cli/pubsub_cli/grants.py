"""`pubsub-sgx grants`: what publishers say that they share with the caller."""

import click

from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.output import print_json_lines, status


@click.command()
@with_connection
def grants(connect: Connect) -> None:
    """Print what publishers say they share with you.

    Each line is a policy that covers you and has a description: its publisher, times, delay and
    fields. A policy without a description is not listed, but works all the same.
    """
    with connect() as client:
        listed = list(client.list_grants())
    print_json_lines(listed)
    if not listed:
        status("No policy that covers you has a description. Others may still cover you.")
