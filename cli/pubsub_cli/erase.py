"""`pubsub-sgx erase`: hide events for good."""

import click

from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.output import confirm, failure, print_json_lines, shortened, show_warnings
from pubsub_cli.typed_filters import parse_typed_filter
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.filter_warnings import filter_warnings, warnings_field
from pubsub_schemas.filters import tested_keys
from pubsub_schemas.limits import UNLIMITED
from pubsub_schemas.strict_json import dumps

_ROLES = ("admin", "grant")
_SHOWN_CHARS_MAX = 1000


@click.command()
@click.argument("constraints", nargs=-1, required=True)
@click.option("--yes", is_flag=True, help="Do not ask. Needed where there is no terminal.")
@with_connection
def erase(connect: Connect, constraints: tuple[str, ...], yes: bool) -> None:
    """Hide your org's matching events for good.

    No one is served an event again that was published so far and meets all CONSTRAINTS, which are
    as for `subscribe`. It cannot be undone. Needs the roles admin and grant.

    \b
    The broker does not say how many matched, so try the constraints first.
    It also erases those of the org's events that no policy shows you.
      pubsub-sgx search 'driver = Ann Lee'
      pubsub-sgx erase 'driver = Ann Lee'
    """
    wanted = parse_typed_filter(constraints)
    parsed = parse_filter(wanted, UNLIMITED)
    # The broker's own warnings come with its answer, which is too late to act on them.
    show_warnings(warnings_field(filter_warnings(wanted, parsed)).get("warnings", []))
    with connect() as client:
        caller = client.whoami()
        if not set(_ROLES) <= set(caller["roles"]):
            fix = "get a credential with both: pubsub-sgx issue --role admin --role grant"
            raise failure(f"erasing needs the roles admin and grant; {fix}")
        events = f"events that {caller['org']} has published so far"
        if tested_keys(parsed):
            shown = shortened(dumps(wanted), _SHOWN_CHARS_MAX)
            consequence = f"This erases the {events} which match {shown}."
            consequence += " Some may be hidden from you."
        else:
            consequence = f"Warning: the filter tests nothing, so this erases ALL {events}."
        confirm(f"{consequence} It cannot be undone.", is_confirmed=yes)
        print_json_lines([client.erase(wanted)])
