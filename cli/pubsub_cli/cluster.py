"""`pubsub-sgx cluster`: a running broker's matchers, blocked orgs, time and feature level."""

import click

from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.output import print_json_lines, status


@click.group()
def cluster() -> None:
    """Change a broker's matchers, blocked orgs, time or level.

    Needs the operator role.
    """


@cluster.command("list")
@with_connection
def list_(connect: Connect) -> None:
    """Print the feature level, and the matchers as JSON lines."""
    with connect() as client:
        layout = client.cluster()
    status(f"Partitions: {layout['partitions']}. Replicas of each: {layout['replicas']}.")
    # A proxy of the first release reports no level.
    level, max_level = layout.get("level", 1), layout.get("max_level", 1)
    status(f"Feature level: {level}. This proxy reads up to {max_level}.")
    print_json_lines(layout["matchers"])


@cluster.command()
@click.argument("address", required=False)
@with_connection
def add(connect: Connect, address: str | None) -> None:
    """Put one more matcher to work.

    ADDRESS is its HOST:PORT. Without one, `serve` starts it.
    """
    with connect() as client:
        matcher = client.add_matcher(address)
    print_json_lines([matcher])
    if not matcher["connected"]:
        status(f"{matcher['name']} is added but not yet in reach; it gets partitions once it is.")


@cluster.command()
@click.argument("name")
@with_connection
def drain(connect: Connect, name: str) -> None:
    """Move the work of matcher NAME to the others, and keep it."""
    with connect() as client:
        print_json_lines([client.drain_matcher(name)])


@cluster.command()
@click.argument("name")
@with_connection
def remove(connect: Connect, name: str) -> None:
    """Drain matcher NAME, and take it out of the cluster."""
    with connect() as client:
        client.remove_matcher(name)
    status(f"Removed matcher {name}.")


@cluster.group()
def block() -> None:
    """Shut whole orgs out."""


@block.command("put")
@click.argument("org")
@with_connection
def put_block(connect: Connect, org: str) -> None:
    """Shut ORG out, and withhold its events from all others.

    Its streams end, its credentials are refused, and its policies grant nothing.
    """
    with connect() as client:
        client.block_org(org)
    status(f"Blocked the org {org}.")


@block.command("delete")
@click.argument("org")
@with_connection
def delete_block(connect: Connect, org: str) -> None:
    """Let ORG back in, with the credentials and policies it had."""
    with connect() as client:
        client.unblock_org(org)
    status(f"Lifted the block of the org {org}.")


@block.command("list")
@with_connection
def list_blocks(connect: Connect) -> None:
    """Print the blocked orgs, one JSON object a line."""
    with connect() as client:
        print_json_lines(client.list_org_blocks())


@cluster.command("rewind-time")
@with_connection
def rewind_time(connect: Connect) -> None:
    """Set the log's time back to now, after a clock was ahead.

    Events that are dated later get the present time, and policies are judged by that. It cannot
    be undone, so this machine's clock must agree with the proxy's.
    """
    with connect() as client:
        times = client.rewind_time()
    if times["before"] == times["after"]:
        status(f"The log's time, {times['after']}, is not ahead. Nothing was changed.")
    else:
        status(f"Set the log's time back from {times['before']} to {times['after']}.")


@cluster.command("raise-level")
@click.argument("level", type=click.IntRange(min=1))
@with_connection
def raise_level(connect: Connect, level: int) -> None:
    """Turn on the features of LEVEL, after an upgrade.

    Upgrade every proxy and matcher first: an older proxy stops serving. It cannot be undone,
    except by restoring a backup.
    """
    with connect() as client:
        levels = client.raise_level(level)
    if levels["before"] == levels["after"]:
        status(f"The log has feature level {level} already. Nothing was changed.")
    else:
        status(f"Raised the log's feature level from {levels['before']} to {level}.")
