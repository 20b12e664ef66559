"""`init`, which makes a broker's keys, and `issue`, which makes credentials with them."""

from __future__ import annotations

import re

import click

from pubsub_cli.settings import Settings, with_settings
from pubsub_proxy.folder import Folder
from pubsub_schemas.errors import Invalid
from pubsub_schemas.identity import ROLES, check_identity

_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}
_DURATION = re.compile(r"([1-9][0-9]{0,9})([smhdwy])")
_VALID_FOR_MAX_S = 20 * _UNITS_S["y"]
_DEFAULT_ROLES = ("publish", "subscribe")


@click.command()
@with_settings()
def init(settings: Settings) -> None:
    """Fill an empty folder with a CA, keys and config.toml, without starting a broker."""
    folder = _filled(settings)
    click.echo(folder.ca.absolute())


@click.command()
@click.argument("name")
@click.option("--org", required=True, help="The company that the identity belongs to")
@click.option("--group", "groups", multiple=True, help="A group that it is in; may be repeated")
@click.option(
    "--role",
    "roles",
    multiple=True,
    type=click.Choice(sorted(ROLES)),
    help="What it may do; may be repeated  [default: publish and subscribe]",
)
@click.option("--valid-for", default="90d", show_default=True, help="As 30s, 15m, 12h, 90d or 1y")
@click.option("--token", "as_token", is_flag=True, help="Print a bearer token instead")
@with_settings()
def issue(
    settings: Settings,
    name: str,
    org: str,
    groups: tuple[str, ...],
    roles: tuple[str, ...],
    valid_for: str,
    as_token: bool,
) -> None:
    """Make a credential, and print the path of its PEM file."""
    identity = check_identity(org, name, groups, roles or _DEFAULT_ROLES)
    if len(identity.groups) > settings.max_groups:
        raise Invalid("--group", f"over {settings.max_groups} groups", "give fewer")
    valid_for_s = _seconds(valid_for)
    folder = _filled(settings)
    if as_token:
        click.echo(folder.issue_token(identity, valid_for_s))
    else:
        click.echo(folder.issue_certificate(identity, valid_for_s).absolute())


def _filled(settings: Settings) -> Folder:
    folder = Folder(settings.dir)
    if folder.fill():
        click.echo(f"Made a new CA and keys in {folder.path}", err=True)
    return folder


def _seconds(duration: str) -> int:
    match = _DURATION.fullmatch(duration)
    if match is None or (seconds := int(match[1]) * _UNITS_S[match[2]]) > _VALID_FOR_MAX_S:
        raise Invalid("--valid-for", "this is not a duration up to 20y", "write 30s, 12h or 90d")
    return seconds
