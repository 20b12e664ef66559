"""`invite`, which makes the one-time codes that `join` takes."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import IO

import click

from pubsub_cli.connection import connector, with_client_settings
from pubsub_cli.issue import filled_folder, identity_options, listed_identities, seconds_of
from pubsub_cli.output import status
from pubsub_cli.settings import Settings
from pubsub_proxy.identity.invitations import Invitation
from pubsub_schemas.identity import Identity
from pubsub_schemas.invitations import LIFETIME_MAX_S, TERM_MAX_S
from pubsub_schemas.times import SECOND_NS, format_time
from pubsub_sgx import Client

_Made = tuple[Identity, str, str, str]  # With the code, the credential's id and the code's end.


@click.command()
@identity_options
@click.option(
    "--expires-in",
    metavar="TIME",
    default="7d",
    show_default=True,
    help="How long the code can be used, up to 30d.",
)
@with_client_settings("url", "ca", "cert", "token", "token_file", "server_cert")
def invite(
    settings: Settings,
    retry_for: float,
    name: str | None,
    org: str | None,
    groups: tuple[str, ...],
    roles: tuple[str, ...],
    valid_for: str,
    names: IO[bytes] | None,
    expires_in: str,
) -> None:
    """Print a one-time code with which NAME can `join`.

    With a credential, it asks the broker. That needs the admin and grant roles, and gives only your
    own org, roles and groups. Without one, it uses the keys in the broker's folder, for any --org.
    With --names, each line has ORG/NAME and a tab before the code.
    """
    term_s = seconds_of(valid_for, "--valid-for", TERM_MAX_S)
    lifetime_s = seconds_of(expires_in, "--expires-in", LIFETIME_MAX_S)

    def listed(default_org: str | None) -> list[Identity]:
        return listed_identities(settings, name, names, org or default_org, groups, roles)

    def show(made: Iterator[_Made]) -> None:
        for who, code, credential_id, expires in made:
            click.echo(code if names is None else f"{who.owner.id}\t{code}")
            if names is None:
                once = f"The code works once, until {expires}"
                status(f"Invited {who.owner.id}. {once}. The credential's id is {credential_id}.")

    if settings.cert or settings.token or settings.token_file:
        with connector(settings, retry_for)() as client:
            show(_ask_broker(client, listed(client.whoami()["org"]), term_s, lifetime_s))
    else:
        show(_make_as_owner(settings, listed(None), term_s, lifetime_s))


def _ask_broker(
    client: Client, identities: list[Identity], term_s: int, lifetime_s: int
) -> Iterator[_Made]:
    for who in identities:
        answer = client.invite(
            who.name,
            org=who.org,
            groups=who.groups,
            roles=who.roles,
            valid_for_s=term_s,
            expires_in_s=lifetime_s,
        )
        yield who, answer["code"], answer["credential"], answer["expires"]


def _make_as_owner(
    settings: Settings, identities: list[Identity], term_s: int, lifetime_s: int
) -> Iterator[_Made]:
    # New keys would be of no use for a broker that is somewhere else.
    if settings.url and not settings.folder.keys.exists():
        raise click.UsageError("give a credential, or name the broker's folder with --dir")
    folder = filled_folder(settings)
    for who in identities:
        invitation = Invitation(who, term_s, time.time(), lifetime_s)
        code = folder.invite(invitation, settings, settings.server_cert)
        yield who, code, invitation.id, format_time(int(invitation.expires_at_s) * SECOND_NS)
