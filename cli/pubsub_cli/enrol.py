"""`join` and `renew`, by which a partner gets a certificate for a key that only it ever has."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import Any

import click

import pubsub_sgx
from pubsub_cli.connection import broker_url, demanded_enclave, trusted_ca, with_client_settings
from pubsub_cli.output import status
from pubsub_cli.settings import Settings
from pubsub_schemas.limits import MIB
from pubsub_schemas.strict_json import decode_text

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("code")
@click.option("--out", type=_FILE, required=True, help="The new file for certificate and key.")
@with_client_settings("url", "ca")
def join(settings: Settings, retry_for: float, code: str, out: Path) -> None:
    """Use an invitation to get a certificate.

    It makes a key, which is never sent, and writes it with the certificate to --out, and ca.pem
    beside that. It trusts only the CA that CODE pins, and --ca only if CODE pins none. If the
    answer is lost, run it again with the same --out. With -, CODE is read from standard input.
    """
    if code == "-":
        code = decode_text(sys.stdin.buffer.read(1 * MIB))
    url, ca, enclave = broker_url(settings), trusted_ca(settings), demanded_enclave(settings)
    answer = pubsub_sgx.join(code, url, out, ca=ca, retry_for_s=retry_for, attest=enclave)
    _report("Joined as", answer, out)
    trusted = ca if answer["ca"] is None else out.with_name("ca.pem")
    places = {"URL": url, "CA": trusted and trusted.absolute(), "CERT": out.absolute()}
    variables = [f"PUBSUB_SGX_{name}={each}" for name, each in places.items() if each]
    status(f"To use it with the other commands: export {shlex.join(variables)}")


@click.command()
@click.option("--out", type=_FILE, help="Write here, and leave --cert as it is.")
@with_client_settings("url", "ca", "cert")
def renew(settings: Settings, retry_for: float, out: Path | None) -> None:
    """Replace a certificate before it expires.

    The new one has a new key, and the same id, rights and term. It takes the place of --cert.
    """
    if settings.cert is None:
        raise click.UsageError("give the certificate to renew with --cert; a token cannot be")
    url, ca, enclave = broker_url(settings), trusted_ca(settings), demanded_enclave(settings)
    answer = pubsub_sgx.renew(
        url, settings.cert, out=out, ca=ca, retry_for_s=retry_for, attest=enclave
    )
    _report("Renewed", answer, out or settings.cert)


def _report(done: str, answer: dict[str, Any], path: Path) -> None:
    who = f"{answer['org']}/{answer['name']}"
    status(f"{done} {who}, until {answer['expires']}. The credential's id is {answer['id']}.")
    click.echo(path.absolute())
