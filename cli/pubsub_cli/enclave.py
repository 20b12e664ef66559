"""`pubsub-sgx enclave`: prepares a broker, or a pipeline's worker, for enclaves."""

from __future__ import annotations

from pathlib import Path

import click

from pubsub_cli.attest import digest
from pubsub_cli.output import failure, status
from pubsub_cli.scone.broker import broker_session
from pubsub_cli.scone.inputs import read_connection, read_deployment, read_measurement
from pubsub_cli.scone.session import DEVELOPMENT, PRODUCTION, Fields
from pubsub_cli.scone.text import to_yaml
from pubsub_cli.scone.worker import Job, worker_session
from pubsub_cli.settings import Settings, with_settings
from pubsub_proxy.base.files import write_file
from pubsub_proxy.matching.settings import MATCHERS_MAX
from pubsub_schemas.shards import parse_shard

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_profile = click.option(
    "--profile",
    type=click.Choice([PRODUCTION, DEVELOPMENT]),
    default=PRODUCTION,
    show_default=True,
    help="development admits debug enclaves and unpatched machines, so it keeps no secret.",
)


@click.group()
def enclave() -> None:
    """Prepare a broker or a pipeline for SGX enclaves."""


enclave.add_command(digest)


@enclave.command()
@click.argument("name")
@click.option("--proxy", type=_FILE, required=True, help="The proxy image's measurement file.")
@click.option("--matcher", type=_FILE, required=True, help="The matcher image's measurement file.")
@click.option(
    "--matchers",
    "count",
    type=click.IntRange(1, MATCHERS_MAX),
    metavar="N",
    help="How many matchers.  [default: as many as matcher_addresses lists, or 2]",
)
@_profile
@with_settings()
def session(
    settings: Settings, name: str, proxy: Path, matcher: Path, count: int | None, profile: str
) -> None:
    """Write the SCONE session NAME for a broker.

    It goes into --dir, and its path is printed. The trusted settings are those of that folder's
    config.toml alone. scone/convert.sh writes the measurement files.
    """
    deployment = read_deployment(settings.folder, count)
    measurements = read_measurement(proxy), read_measurement(matcher)
    _save(broker_session(name, profile, deployment, *measurements), settings.dir)


@enclave.command("pipeline-session")
@click.argument("name")
@click.argument("file", type=_FILE)
@click.option("--worker", type=_FILE, required=True, help="The pipeline image's measurement file.")
@click.option("--shard", metavar="I/N", help="As for `pipeline run`; each shard has a session.")
@click.option("--memory", type=click.IntRange(1), metavar="MIB", help="As for `pipeline run`.")
@_profile
@with_settings("url", "ca", "cert", "token")
def pipeline_session(
    settings: Settings,
    name: str,
    file: Path,
    worker: Path,
    shard: str | None,
    memory: int | None,
    profile: str,
) -> None:
    """Write the SCONE session NAME for a pipeline.

    FILE defines the pipeline. The session goes into --dir, and its path is printed.
    """
    try:
        from pubsub_pipelines.internal import Plan, read_definition
    except ModuleNotFoundError:
        raise failure("this needs more packages; pip install 'pubsub-sgx[pipelines]'") from None

    definition = read_definition(file)
    Plan(definition)  # Validates it now, rather than when the enclave starts on the host.
    parse_shard(shard, shard and "any", settings)
    flags = [f"--{flag}={value}" for flag, value in (("shard", shard), ("memory", memory)) if value]
    job = Job(definition, flags, *read_connection(settings))
    _save(worker_session(name, profile, job, read_measurement(worker)), settings.dir)


def _save(document: Fields, folder: Path) -> None:
    """Write the session to a private file, and print its path.

    The session itself is not printed, since it holds its images' file keys, and maybe a credential.
    """
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"session-{document['name'].replace('/', '+')}.yml"
    write_file(path, to_yaml(document).encode())
    click.echo(path.absolute())
    if namespace := document["name"].rpartition("/")[0]:
        status(f"CAS needs the namespace {namespace} to exist first; see docs/how-to/scone.md.")
