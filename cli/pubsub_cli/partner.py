"""`pubsub-sgx partner`: the org's register of the orgs that it deals with."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import click

from pubsub_cli.conditions import Condition, if_match_option, with_condition, with_etag_option
from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.inputs import InputFile, read_document, standard_input
from pubsub_cli.output import confirm, failure, print_json_lines, status
from pubsub_cli.partner_flags import Values, new_tag_option, since_option, spell_value, value_option
from pubsub_policy.partners import DEFAULT_ENTRY
from pubsub_schemas.values import as_number, equality_key
from pubsub_sgx import Partner
from pubsub_sgx.internal import since_field


@click.group()
def partner() -> None:
    """Manage your org's partners. Needs the grant role."""


@partner.command()
@click.argument("org")
@click.argument("file", type=InputFile(), required=False)
@new_tag_option
@value_option
@since_option
@with_condition
@with_connection
def put(
    connect: Connect,
    org: str,
    file: IO[bytes] | None,
    tags: tuple[str, ...],
    values: Values,
    since: str,
    condition: Condition,
) -> None:
    """Register ORG, or replace all its tags and values.

    \b
    They come from the flags, or as JSON from FILE, or else from standard input:
      {"tags": ["customer"], "values": {"gln": ["4012345000009"]}}

    If that has an "etag", as `partner get` gives, it is refused once someone else has changed the
    entry. To change one thing and keep the rest, use `partner add` or `partner remove`.
    """
    if file is not None and (tags or values):
        raise click.UsageError("give the tags and values in FILE or as flags, not both")
    if org.endswith(".json") and Path(org).is_file():
        raise click.UsageError("name the org, and then its file: put ORG FILE")
    entry = {"tags": tags, "values": values} if tags or values else _read_entry(file)
    with connect() as client:
        stored = client.put_partner(
            org,
            {**entry, **since_field(since)},
            **condition,
        )
    _show_granted(stored)


@partner.command()
@click.argument("org")
@with_connection
def get(connect: Connect, org: str) -> None:
    """Print ORG's entry with its etag, to edit and put back."""
    with connect() as client:
        print_json_lines([client.get_partner(org, with_etag=True)])


@partner.command("list")
@with_etag_option
@with_connection
def list_(connect: Connect, with_etag: bool) -> None:
    """Print the partners, one JSON object a line."""
    with connect() as client:
        print_json_lines(client.list_partners(with_etag=with_etag))


@partner.command()
@click.argument("org")
@new_tag_option
@value_option
@since_option
@with_connection
def add(connect: Connect, org: str, tags: tuple[str, ...], values: Values, since: str) -> None:
    """Give ORG more tags or values, and keep the rest.

    It registers ORG if need be. Edits that others make at the same time are kept too.
    """
    with connect() as client:
        _show_granted(client.add_to_partner(org, tags=tags, values=values, since=since))


@partner.command()
@click.argument("org")
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="A tag of ORG. Repeatable.")
@value_option
@with_connection
def remove(connect: Connect, org: str, tags: tuple[str, ...], values: Values) -> None:
    """Take tags or values from ORG, and keep the rest.

    ORG also loses the past events that they gave it. If it lacks one of them, the others are
    removed and the exit status is 1, since a misspelling would leave access in place.
    """
    if not tags and not values:
        raise click.UsageError("give --tag or --value; `partner delete` removes the whole entry")
    with connect() as client:
        before = client.get_partner(org)
        print_json_lines([client.remove_from_partner(org, tags=tags, values=values)])
    if missing := list(_missing(before, tags, values)):
        raise failure(f"{org} had no {', and no '.join(missing)}; check the entry as it is now")


@partner.command()
@click.argument("org")
@with_connection
def suspend(connect: Connect, org: str) -> None:
    """Stop all events to and from ORG.

    It overrides every policy, on open streams too. ORG keeps its tags and values, and need not be
    registered.

    With '*' for ORG, your org takes events only from the orgs in its register, so that no other
    can send it any, or hold its streams up. Who gets your own events stays as it is.
    """
    with connect() as client:
        stored = client.suspend_partner(org)
    print_json_lines([stored])
    if org == DEFAULT_ENTRY:
        status("Your org now takes events only from its partners. `partner add ORG` registers one.")
        return
    status(f"Suspended {org}.")
    if _is_bare(stored):
        status("It has no tags or values. If it was not registered before, check the spelling.")


@partner.command()
@click.argument("org")
@click.option("--yes", is_flag=True, help="Do not ask, if ORG would come under partner:*.")
@with_connection
def resume(connect: Connect, org: str, yes: bool) -> None:
    """Lift ORG's suspension, and keep its tags and values."""
    with connect() as client:
        before = client.get_partner(org)
        # Suspending a stranger registers it, and so lifting that could make it a partner.
        if before["suspended"] and _is_bare(before) and org != DEFAULT_ENTRY:
            ids = [each["id"] for each in client.list_policies() if each["group"] == "partner:*"]
            if ids:
                confirm(
                    f"{org} has no tags or values, so it may be registered only to be suspended. "
                    f"Once resumed, it comes under the policy {ids[0]}, for partner:*. "
                    "`partner delete` lifts the suspension without that.",
                    is_confirmed=yes,
                )
        print_json_lines([client.resume_partner(org)])
    status(f"Resumed {org}." if before["suspended"] else f"{org} was not suspended.")


@partner.command()
@click.argument("org")
@if_match_option
@with_connection
def delete(connect: Connect, org: str, if_match: str | None) -> None:
    """Take ORG out of the register, which lifts a suspension."""
    with connect() as client:
        was_suspended = client.get_partner(org)["suspended"]
        client.delete_partner(org, if_match=if_match)
    status(f"Deleted partner {org}.")
    if was_suspended and org != DEFAULT_ENTRY:
        status("That lifted its suspension: policies for its org, its groups or * cover it again.")


def _read_entry(file: IO[bytes] | None) -> dict[str, Any]:
    if file is None and standard_input().isatty():
        fix = "to register an org with none, use `partner add ORG`"
        raise click.UsageError(f"give --tag, --value or FILE; {fix}")
    example = '{"tags": ["customer"]}'
    document = read_document(file or standard_input(), "partner", example)
    if not isinstance(document, dict):
        raise failure(f"this is a list; give one partner, such as {example}")
    return document


def _show_granted(stored: Partner) -> None:
    print_json_lines([stored])
    if stored["suspended"] and stored["org"] != DEFAULT_ENTRY:
        status(f"{stored['org']} is suspended, so it gets nothing until `partner resume`.")


def _is_bare(entry: Partner) -> bool:
    return not entry["tags"] and not entry["values"]


def _missing(entry: Partner, tags: tuple[str, ...], values: Values) -> Iterator[str]:
    yield from (f"tag {tag}" for tag in tags if tag not in entry["tags"])
    for name, unwanted in values.items():
        listed = entry["values"].get(name, [])
        keys = set(map(equality_key, listed))
        by_number = {as_number(each): each for each in listed if as_number(each) is not None}
        for value in unwanted:
            if equality_key(value) not in keys:
                twin = by_number.get(as_number(value))
                hint = "" if twin is None else f" (but it has {spell_value(name, twin)})"
                yield f"value {spell_value(name, value)}{hint}"
