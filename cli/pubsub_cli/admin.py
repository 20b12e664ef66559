"""`block`, `id-window` and `audit`: what the admin of an org may do."""

import click

from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.output import failure, print_json_lines, show_warnings, status
from pubsub_cli.times import time_option
from pubsub_cli.typed_filters import parse_typed_filter


@click.group()
def block() -> None:
    """Shut identities of your org out. Needs the admin role."""


@block.command()
@click.argument("name")
@with_connection
def put(connect: Connect, name: str) -> None:
    """Refuse every credential of NAME, and close its streams."""
    if "/" in name:
        fix = "give its name alone, or shut another org out with `partner suspend`"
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


@click.group("id-window")
def id_window() -> None:
    """See and forget the ids that `publish --id` remembers. Needs the admin role."""


@id_window.command("list")
@with_connection
def list_id_windows(connect: Connect) -> None:
    """Print how many ids each identity has, one JSON object a line."""
    with connect() as client:
        print_json_lines(client.list_id_windows())


@id_window.command("delete")
@click.argument("name")
@with_connection
def delete_id_window(connect: Connect, name: str) -> None:
    """Forget the ids that NAME has sent, to make room for others'."""
    with connect() as client:
        client.delete_id_window(name)
    status(f"Forgot the ids of {name}. Events that it sends again are now stored again.")


@click.command()
@click.argument("constraints", nargs=-1)
@click.option(
    "--all", "all_actions", is_flag=True, help="List partners, erasures and the rest too."
)
@click.option(
    "--access",
    is_flag=True,
    help="Say who could have seen the events that meet CONSTRAINTS. Also needs the grant role.",
)
@time_option("--from", "since", help="With --access: events from this time on.")
@time_option("--until", help="With --access: events before this time.")
@with_connection
def audit(
    connect: Connect,
    constraints: tuple[str, ...],
    all_actions: bool,
    access: bool,
    since: str | None,
    until: str | None,
) -> None:
    """Print your org's audit trail, or who had access.

    The trail has who changed policies and blocks, one JSON object a line, oldest first. Needs the
    admin role.

    \b
    With --access, CONSTRAINTS are as for `subscribe`:
      pubsub-sgx audit --access 'shipment = P7' --from 2026-03-01
    """
    if access and all_actions:
        raise click.UsageError("--all is for the trail, and --access prints a report in its place")
    if not access and (constraints or since is not None or until is not None):
        raise click.UsageError("constraints, --from and --until go with --access")
    wanted = parse_typed_filter(constraints)
    with connect() as client:
        if access:
            answer = client.audit_access(wanted, since=since, until=until)
            show_warnings(answer.get("warnings", []))
            print_json_lines([answer])
            if not answer["complete"]:
                start = f"the audit trail is whole only after {answer['trail_from']}"
                status(f"Warning: {start}, so policies and partners may be missing.")
        else:
            print_json_lines(client.audit(all_actions=all_actions))
