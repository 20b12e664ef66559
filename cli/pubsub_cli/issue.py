"""`init`, which makes a broker's keys, and `issue`, which makes credentials with them."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import IO

import click

from pubsub_cli.durations import UNITS_S, parse_seconds, spell_seconds
from pubsub_cli.settings import Settings, with_settings
from pubsub_proxy.identity.certificates import subject_of
from pubsub_proxy.identity.signing_requests import requested_key
from pubsub_proxy.keys.folder import Folder
from pubsub_schemas.errors import Invalid
from pubsub_schemas.identity import ROLES, Identity, check_identity, check_name
from pubsub_schemas.invitations import DEFAULT_ROLES, TERM_MAX_S
from pubsub_schemas.limits import MIB
from pubsub_schemas.strict_json import decode_text

_NAMES_BYTES_MAX = 16 * MIB
_IDENTITY_OPTIONS = (
    click.argument("name", required=False),
    click.option("--org", metavar="ORG", help="The company that the identity belongs to."),
    click.option(
        "--group", "groups", metavar="G", multiple=True, help="A group of it. Repeatable."
    ),
    click.option(
        "--role",
        "roles",
        multiple=True,
        type=click.Choice(sorted(ROLES)),
        help="What it may do. Repeatable.  [default: publish and subscribe]",
    ),
    click.option(
        "--valid-for",
        metavar="TIME",
        default="90d",
        show_default=True,
        help="How long the credential lasts, such as 30s, 15m, 12h, 2w or 1y.",
    ),
    click.option(
        "--names",
        type=click.File("rb"),
        metavar="FILE",
        help="Make one for each line: NAME or, without --org, ORG/NAME. - is standard input.",
    ),
)


@click.command()
@with_settings()
def init(settings: Settings) -> None:
    """Make a broker's folder, without starting the broker.

    It fills an empty --dir with a CA, keys and config.toml, and prints the path of ca.pem.
    """
    click.echo(filled_folder(settings).ca.absolute())


def identity_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds what `issue` and `invite` both take: whom a credential is for, and for how long."""
    for option in reversed(_IDENTITY_OPTIONS):
        command = option(command)
    return command


@click.command()
@identity_options
@click.option("--token", "as_token", is_flag=True, help="Make a bearer token instead.")
@click.option(
    "--csr",
    type=click.File("rb"),
    metavar="FILE",
    help="Sign the key of this signing request, and make none. - is standard input.",
)
@with_settings()
def issue(
    settings: Settings,
    name: str | None,
    org: str | None,
    groups: tuple[str, ...],
    roles: tuple[str, ...],
    valid_for: str,
    names: IO[bytes] | None,
    as_token: bool,
    csr: IO[bytes] | None,
) -> None:
    """Make a credential for NAME: a certificate, or a token.

    It prints the path of a PEM file with certificate and key, or the token. With --names, each
    line has ORG/NAME and a tab before that. With --csr, the file has only the certificate.
    """
    if csr is not None and (as_token or names is not None):
        raise click.UsageError("--csr is for one certificate, so not for --token or --names")
    listed = listed_identities(settings, name, names, org, groups, roles, as_token=as_token)
    valid_for_s = seconds_of(valid_for, "--valid-for", TERM_MAX_S)
    key = None if csr is None else requested_key(csr.read(settings.max_csr_bytes), "--csr")
    folder = filled_folder(settings)
    for identity in listed:
        if as_token:
            credential = folder.issue_token(identity, valid_for_s)
        elif key is None:
            credential = str(folder.issue_certificate(identity, valid_for_s).absolute())
        else:
            credential = str(folder.certify_key(identity, key, valid_for_s).absolute())
        click.echo(credential if names is None else f"{identity.owner.id}\t{credential}")


def listed_identities(
    settings: Settings,
    name: str | None,
    names: IO[bytes] | None,
    org: str | None,
    groups: tuple[str, ...],
    roles: tuple[str, ...],
    *,
    as_token: bool = False,
) -> list[Identity]:
    if names is not None and name is None:
        listed = _read_names(names, org, as_token=as_token)
    elif names is None and name is not None and org is not None:
        listed = [_identity(org, name, as_token=as_token)]
    else:
        raise click.UsageError("give NAME and --org, or else --names")
    in_groups = frozenset(check_name(group, "--group") for group in groups)
    if len(in_groups) > settings.max_groups:
        raise Invalid("--group", f"over {settings.max_groups} groups", "give fewer")
    in_roles = frozenset(roles or DEFAULT_ROLES)
    return [replace(each, groups=in_groups, roles=in_roles) for each in listed]


def filled_folder(settings: Settings) -> Folder:
    folder = settings.folder
    if folder.fill():
        click.echo(f"Made a new CA and keys in {folder.path}", err=True)
    return folder


def seconds_of(duration: str, flag: str, most_s: int) -> int:
    seconds = parse_seconds(duration)
    if seconds is None or seconds > most_s:
        years, rest_s = divmod(most_s, UNITS_S["y"])
        most = spell_seconds(most_s) if rest_s else f"{years}y"
        raise Invalid(flag, f"this is not a duration up to {most}", "write 30s, 12h or 7d")
    return seconds


def _read_names(file: IO[bytes], org: str | None, *, as_token: bool) -> list[Identity]:
    """The identities in a --names file. It is checked whole, so a bad line issues nothing."""
    content = file.read(_NAMES_BYTES_MAX + 1)
    if len(content) > _NAMES_BYTES_MAX:
        raise Invalid("--names", f"the file is over {_NAMES_BYTES_MAX} bytes", "split it")
    lines: dict[Identity, int] = {}
    for number, line in enumerate(re.split(r"\r\n?|\n", decode_text(content)), 1):
        if not (line := line.strip()):
            continue
        place = f"--names, line {number}"
        if org is None and "/" not in line:
            raise Invalid(place, "this has no org", "write ORG/NAME, or give --org")
        own_org, name = line.split("/", 1) if org is None else (org, line)
        try:
            identity = _identity(own_org, name, as_token=as_token)
        except Invalid as error:
            raise click.ClickException(f"{place}: {error}") from None
        # Blocks go by name, so two devices that shared one could only be blocked together.
        if (first := lines.setdefault(identity, number)) != number:
            raise Invalid(place, f"this repeats line {first}", "list each once")
    if not lines:
        raise Invalid("--names", "the file is empty", "write one name a line")
    return list(lines)


def _identity(org: str, name: str, *, as_token: bool) -> Identity:
    identity = check_identity(org, name, ())
    if not as_token:
        subject_of(identity)  # Raises if the name is too long for a certificate's subject.
    return identity
