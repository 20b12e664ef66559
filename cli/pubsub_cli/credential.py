"""`whoami` and `credential`: the caller's own credential, and those of its org."""

from __future__ import annotations

from pathlib import Path

import click

from pubsub_cli.connection import Connect, trusted_ca, with_connection
from pubsub_cli.output import failure, print_json_lines, status
from pubsub_cli.settings import Settings, with_settings


@click.command()
@with_connection
def whoami(connect: Connect) -> None:
    """Print your org, name, groups, roles and credential id."""
    with connect() as client:
        print_json_lines([client.whoami()])


@click.group()
def credential() -> None:
    """List and revoke your org's credentials. Needs the admin role."""


@credential.command("list")
@with_connection
def list_(connect: Connect) -> None:
    """Print those from `join` and `renew`, one JSON object a line."""
    with connect() as client:
        print_json_lines(client.list_credentials())


@credential.command()
@click.argument("credential_id", metavar="ID")
@with_connection
def revoke(connect: Connect, credential_id: str) -> None:
    """Refuse one credential for good.

    That also ends its streams, its renewals, and the unused invitations that were made with it.
    """
    with connect() as client:
        client.revoke_credential(credential_id.strip())
    status(f"Revoked {credential_id.strip()}.")


@credential.command("id")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--org", metavar="ORG", help="Its org, if that is not its O, as `client_cas` may map."
)
@with_settings("ca")
def id_(settings: Settings, file: Path, org: str | None) -> None:
    """Print the id of the certificate in FILE. It needs no key, broker or role.

    One from `join` or `renew` needs the broker's ca.pem, in --dir or else as --ca.
    """
    # Imported here, since `cryptography` would slow the other commands.
    from cryptography import x509

    from pubsub_proxy.identity.anchors import read_anchors
    from pubsub_proxy.identity.certificates import attributes, certificate_id, has_signed
    from pubsub_proxy.identity.trust import read_own_cas

    certificate = read_anchors(str(file.absolute()), str(file), settings)[0]
    orgs = [org] if org else attributes(x509.NameOID.ORGANIZATION_NAME, certificate)
    if len(orgs) != 1:
        raise failure("the certificate does not name one org; give --org")
    credential_id = certificate_id(orgs[0], certificate, may_state_it=False)
    if (stated := certificate_id(orgs[0], certificate, may_state_it=True)) != credential_id:
        # With `server_cert`, the setting `ca` names the server's CA, so the broker's folder wins.
        cas = settings.folder.ca if settings.folder.keys.exists() else trusted_ca(settings)
        if cas is None:
            raise failure("only the broker's CA may state an id, as this one does; give it as --ca")
        if any(has_signed(each, certificate) for each in read_own_cas(cas)):
            credential_id = stated
        else:
            status(f"No CA in {cas} signed it, so the id that it states is ignored.")
    click.echo(credential_id)
