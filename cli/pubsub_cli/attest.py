"""`attest`, which checks a broker's enclave, and `enclave digest`, which hashes its settings."""

from __future__ import annotations

from pathlib import Path

import click

from pubsub_cli.connection import broker_url, demanded_enclave, trusted_ca
from pubsub_cli.output import failure, print_json_lines
from pubsub_cli.settings import Settings, with_settings
from pubsub_proxy.keys.trusted_files import public_files, settings_digest
from pubsub_sgx import Client, PubSubError

_GRAMINE = "mrenclave", "settings_digest", "pccs", "pccs_ca", "collateral"
_SCONE = "cas", "cas_key", "cas_session", "cas_ca_key", "cas_session_file"


@click.command()
@click.option(
    "--save",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the one certificate that other programs should then trust.",
)
@with_settings("url", "ca", *_GRAMINE, *_SCONE, "accept_tcb", "allow_debug")
def attest(settings: Settings, save: Path | None) -> None:
    """Check that a broker is the enclave that you expect.

    Give --mrenclave for Gramine, or --cas and the flags that start with it for SCONE. It sends no
    credential, and prints what was proved. The exit status is 1 unless every check holds.
    """
    try:
        if (expected := demanded_enclave(settings)) is None:
            raise click.UsageError("say what to expect: --mrenclave, or --cas")
        url, ca = broker_url(settings), trusted_ca(settings)
        with Client(url, ca=ca, retry_for_s=0, attest=expected) as client:
            proved = client.attestation()
    except PubSubError as error:
        raise failure(str(error)) from None
    certificate = proved.pop("certificate")
    if save is not None:
        save.write_text(certificate)
    print_json_lines([proved])


@click.command()
@click.option(
    "--export",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write all that the digest covers to this new folder, for clients to check.",
)
@with_settings()
def digest(settings: Settings, export: Path | None) -> None:
    """Print the digest of a folder's trusted settings.

    A Gramine enclave that runs from the folder puts it in its quote.
    """
    if export is not None:
        export.mkdir(parents=True)
        for name, content in public_files(settings.folder).items():
            (export / name).parent.mkdir(parents=True, exist_ok=True)
            (export / name).write_bytes(content)
    click.echo(settings_digest(settings.folder).hex())
