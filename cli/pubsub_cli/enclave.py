"""`pubsub-sgx enclave`: prepares a broker for enclaves."""

from __future__ import annotations

from pathlib import Path

import click

from pubsub_cli.attest import digest
from pubsub_cli.scone.inputs import read_deployment, read_measurement
from pubsub_cli.scone.session import DEVELOPMENT, PRODUCTION, describe_session
from pubsub_cli.scone.text import to_yaml
from pubsub_cli.settings import Settings, with_settings
from pubsub_proxy.files import write_file
from pubsub_proxy.folder import Folder
from pubsub_proxy.settings import MATCHERS_MAX

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.group()
def enclave() -> None:
    """Prepare a broker for SGX enclaves."""


enclave.add_command(digest)


@enclave.command()
@click.argument("name")
@click.option("--proxy", type=_FILE, required=True, help="The proxy image's measurement file")
@click.option("--matcher", type=_FILE, required=True, help="The matcher image's measurement file")
@click.option(
    "--matchers",
    "count",
    type=click.IntRange(1, MATCHERS_MAX),
    metavar="N",
    help="How many matchers  [default: as many as matcher_addresses lists, or 2]",
)
@click.option(
    "--profile",
    type=click.Choice([PRODUCTION, DEVELOPMENT]),
    default=PRODUCTION,
    show_default=True,
    help="development admits debug enclaves and unpatched machines, so it keeps no secret",
)
@with_settings()
def session(
    settings: Settings, name: str, proxy: Path, matcher: Path, count: int | None, profile: str
) -> None:
    """Write the SCONE session NAME into the broker's folder, and print its path.

    The trusted settings are those of the folder's config.toml alone. scone/convert.sh writes the
    measurement files.
    """
    deployment = read_deployment(Folder(settings.dir), count)
    document = describe_session(
        name, profile, deployment, read_measurement(proxy), read_measurement(matcher)
    )
    # Not to standard output: it holds the images' file keys, and any password for NATS.
    path = settings.dir / f"session-{name.replace('/', '+')}.yml"
    write_file(path, to_yaml(document).encode())
    click.echo(path.absolute())
