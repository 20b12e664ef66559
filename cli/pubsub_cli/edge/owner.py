"""The `edge` commands that need no running service: key, grant and verify."""

from __future__ import annotations

import re
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from pubsub_cli.edge.common import deployment_argument, key_option
from pubsub_cli.inputs import InputFile
from pubsub_cli.output import counted, failure, status
from pubsub_cli.pipeline.common import FILE, OLD_FILE, definition_argument
from pubsub_schemas import paths
from pubsub_schemas.errors import Invalid
from pubsub_schemas.filter_parser import check_key
from pubsub_schemas.limits import MIB, Limits
from pubsub_schemas.times import format_time

if TYPE_CHECKING:
    from pubsub_edge.keys import PublicKeys


@click.command()
@click.argument("key_file", type=FILE)
def key(key_file: Path) -> None:
    """Print an owner's or a sensor's public key.

    KEY_FILE holds the secret, and is made if it is absent.
    """
    from pubsub_edge.keys import Keys
    from pubsub_pipelines.internal import read_key

    click.echo(Keys(read_key(key_file, may_create=True)).public.hex())


@click.command()
@definition_argument
@key_option
@click.option("--identity", type=OLD_FILE, required=True, help="What `edge enrol` printed.")
@click.option(
    "--sensor", "sensors", multiple=True, required=True, metavar="NAME=KEY", help="Repeatable."
)
@click.option("--integer", "integers", multiple=True, metavar="PATH", help="A field. Repeatable.")
@click.option("--text", "texts", multiple=True, metavar="PATH", help="A field of short text.")
@click.option(
    "--memory",
    type=click.IntRange(1, 1024),
    default=4,
    show_default=True,
    metavar="MIB",
    help="The data plane's budget.",
)
@click.option("--out", type=FILE, required=True, help="The deployment file to write, or update.")
def grant(
    definition: Path,
    key_file: Path,
    identity: Path,
    sensors: tuple[str, ...],
    integers: tuple[str, ...],
    texts: tuple[str, ...],
    memory: int,
    out: Path,
) -> None:
    """Allow a gateway to run the pipeline in FILE, and no other."""
    from pubsub_edge.deployment import Deployment, load_identity
    from pubsub_edge.keys import Keys
    from pubsub_pipelines.internal import read_definition, read_key

    owner = Keys(read_key(key_file, may_create=False))
    deployment = Deployment(
        read_definition(definition),
        [_path(text, "--integer") for text in integers],
        [_path(text, "--text") for text in texts],
        owner.public,
        load_identity(identity),
        _sensors(sensors),
        memory * MIB,
    )
    fields = ", ".join(map(".".join, deployment.program.readings)) or "no field"
    if deployment.identity.owner != owner.public.exchange:
        raise failure(f"{identity}: another owner enrolled this gateway; give that one's key file")
    if deployment.plan.timing is None and len(sensors) > 1:
        raise failure("--sensor: only [time] can put several sensors' readings in order; add it")
    if deployment.plan.wanted is None and not (integers or texts):
        raise failure("the results are whole readings; name their fields with --integer and --text")
    if out.exists():
        earlier = Deployment.load(out)
        deployment = replace(deployment, id=earlier.id, grants=earlier.grants)
        if earlier.digest != deployment.digest:
            raise failure(f"{out}: only --memory can change in a deployment; name a new file")
    out.write_text(deployment.granted(owner, serial=time.time_ns()).to_json() + "\n")
    status(f"Granted {deployment.plan.name} to {counted(len(sensors), 'sensor')}, with {fields}.")


def _path(text: str, flag: str) -> paths.Path:
    path = check_key(text, flag, Limits(), Invalid)
    if isinstance(path, paths.Meta):
        raise failure(f"{flag}: only a broker gives events a {path.value}; name a field")
    return path


def _sensors(pairs: tuple[str, ...]) -> dict[str, PublicKeys]:
    from pubsub_edge.dataplane.rules import SENSORS_MAX
    from pubsub_edge.keys import PublicKeys

    sensors = {}
    for name, _, public in sorted(pair.partition("=") for pair in pairs):
        if not (public and re.fullmatch(r"[\w.-]{1,64}", name)):
            raise failure("--sensor: write NAME=KEY, with up to 64 letters and digits in NAME")
        sensors[name] = PublicKeys.parse(public, f"--sensor {name}")
    if not len(set(sensors.values())) == len(pairs) <= SENSORS_MAX:
        raise failure(f"--sensor: give up to {SENSORS_MAX}, each with a name and a key of its own")
    return sensors


@click.command()
@deployment_argument
@key_option
@click.option("--audit", type=InputFile(), required=True, help="`audit` in the collector's state.")
@click.option("--deadline", metavar="TIME", help="[default: output.deadline]")
def verify(deployment: Path, key_file: Path, audit: IO[bytes], deadline: str | None) -> None:
    """Replay a gateway's audit trail against its definition.

    The command fails if the gateway misbehaved, or a result missed the deadline.
    """
    from pubsub_edge.dataplane.rules import END, TIME_MAX
    from pubsub_edge.deployment import Deployment
    from pubsub_edge.keys import Keys
    from pubsub_edge.trail import median, missed_deadlines, replay_trail
    from pubsub_edge.verifier import Verifier
    from pubsub_pipelines.internal import parse_duration, read_key

    deployed = Deployment.load(deployment)
    deadline_ns = parse_duration(deadline, "--deadline") if deadline else deployed.plan.deadline_ns
    verifier = Verifier(deployed, Keys(read_key(key_file, may_create=False)))
    report = replay_trail(verifier, audit)
    counts, delivered = Counter(verifier.progress.counts), verifier.progress.delivered
    click.echo(
        f"{counted(counts['readings'], 'reading')} gave {counted(counts['results'], 'result')} "
        f"in {counted(counts['runs'], 'run')}, with {counts['set_aside']:,} late or failed."
    )
    if cut_short := counts["runs_cut_short"]:
        click.echo(
            f"Runs that ended without a stop, and may lack their last records: {cut_short:,}."
        )
    for name, delays in (
        ("Delay", report.delays_ms),
        ("In the data plane", report.gateway_ms),
        ("Sensors' waits for the gateway", report.waits_ms),
    ):
        if delays:
            click.echo(f"{name}: median {median(delays):,} ms, longest {max(delays):,} ms.")
    if delivered == END:
        click.echo("The results are complete, to the end of the input.")
    elif delivered > -TIME_MAX:
        place = format_time(delivered) if deployed.plan.timing else f"reading {delivered:,}"
        click.echo(f"The results are complete up to {place}.")
    if delivered != END:
        awaited = verifier.awaited and f"{verifier.awaited}, unless the gateway holds its batches"
        click.echo(f"The next are waiting for {awaited or 'the gateway'}.")
    report.faults += missed_deadlines(report.delays_ms, report.waits_ms, deadline_ns)
    if report.faults:
        raise failure("\n".join(report.faults))
