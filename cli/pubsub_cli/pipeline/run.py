"""`pipeline check`, and `pipeline run` on a file or as one worker."""

from __future__ import annotations

import json
import logging
import math
import os
import secrets
import signal
import sys
import threading
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from pubsub_cli.connection import Connect, with_connection
from pubsub_cli.inputs import InputFile, with_file_options, with_flag
from pubsub_cli.output import counted, failure, print_json_lines, status
from pubsub_cli.pipeline.common import (
    EXIT_ENDED,
    EXIT_FOR_GOOD,
    FILE,
    FOLDER,
    STATE,
    definition_argument,
    flow,
    load_plan,
    parse_part,
    shard_option,
    warn_of,
    warn_of_file,
    worker_options,
)
from pubsub_cli.pipeline.metrics import serve_metrics
from pubsub_cli.process import prepare_process
from pubsub_files.errors import InvalidFile
from pubsub_files.options import Options

if TYPE_CHECKING:
    from pubsub_pipelines.internal import Plan

_FOR_FILES = ("set_aside", "audit")
_FOR_WORKERS = (
    "state",
    "shard",
    "until_idle",
    "resume_from",
    "allow_partial",
    "metrics_listen",
    "supervised",
)


@click.command()
@definition_argument
@click.option("--edge", is_flag=True, help="Also check that a gateway can run it.")
def check(definition: Path, edge: bool) -> None:
    """Check the definition in FILE, and name the step at fault."""
    plan = load_plan(definition)
    warn_of(plan.warnings)
    click.echo(f"{plan.name} is valid, and has {counted(len(plan.steps), 'step')}.")
    if edge:
        from pubsub_edge.planning.planner import plan_program
        from pubsub_pipelines.internal import read_definition

        readings = plan_program(read_definition(definition)).readings
        fields = (f"{'.'.join(path)} ({field.type.value})" for path, field in readings.items())
        click.echo(f"A gateway can run it. Its steps read {', '.join(fields) or 'no field'}.")


@click.command()
@definition_argument
@click.option("--input", "data", metavar="DATA", type=InputFile(), help="A file, and no broker.")
@click.option("--set-aside", type=FILE, help="With --input: write late and failed events here.")
@click.option("--audit", type=FILE, help="With --input: write an audit trail here.")
@click.option(
    "--state",
    type=FOLDER,
    help="For the checkpoint and the audit trail.  [default: .pubsub-sgx/pipelines/NAME]",
)
@click.option("--key-file", type=FILE, help="The worker's secret.  [default: `key` in --state]")
@shard_option
@click.option(
    "--resume-from",
    type=FOLDER,
    multiple=True,
    metavar="OLD",
    help="Take over from the worker with this --state. Repeat it for each old shard.",
)
@click.option("--supervised", is_flag=True, hidden=True)
@worker_options
@with_file_options
@with_connection
def run(definition: Path, data: IO[bytes] | None, connect: Connect, **options: Any) -> None:
    """Run the pipeline in FILE against a broker, and publish its results.

    With --input, run it on any file that `publish` reads, and print its results as NDJSON.
    """
    plan = _given_by_supervisor() if options["supervised"] else load_plan(definition)
    reading = options.pop("file_options")
    for name in _FOR_WORKERS if data else _FOR_FILES:
        if options.pop(name) not in (None, (), False):
            flag = "--" + name.replace("_", "-")
            raise click.UsageError(f"{flag} {'is not for' if data else 'needs'} --input")
    if data is None and reading != Options():
        raise click.UsageError("the options for reading a file need --input")
    prepare_process()
    if data is None:
        _serve(plan, connect, options)
    else:
        status(f"{flow(_run(plan, data, reading, **options))}.")


def _run(
    plan: Plan,
    data: IO[bytes],
    reading: Options,
    set_aside: Path | None,
    audit: Path | None,
    key_file: Path | None,
    memory: int,
) -> Counter[str]:
    from pubsub_pipelines.internal import (
        KEY_BYTES,
        Run,
        SetAside,
        Signer,
        read_batches,
        read_key,
        signing_key,
    )
    from pubsub_sgx.internal import codec

    for path in filter(None, (set_aside, audit)):
        if path.exists() and os.path.samestat(path.stat(), os.fstat(data.fileno())):
            raise failure(f"{path}: this is the input; name another file to write")
    with ExitStack() as stack:
        trail = None
        if audit is not None:
            key = (
                read_key(key_file, may_create=True) if key_file else secrets.token_bytes(KEY_BYTES)
            )
            trail = Signer(signing_key(key)), stack.enter_context(audit.open("wb"))
            status(f"The audit key is {trail[0].public_key}.")
        asides = set_aside and stack.enter_context(set_aside.open("wb"))

        def write(aside: SetAside) -> None:
            if asides:
                notices = ({"kind": aside.kind, **notice} for notice in aside.notices())
                asides.writelines(codec.encode(notice) + b"\n" for notice in notices)

        job = Run(plan, memory, trail)
        try:
            batches = read_batches(data, reading, None if asides else job.wanted, warn_of_file)
            for results in job.results(batches, write):
                print_json_lines(results)
        except InvalidFile as error:
            raise failure(f"{data.name}, {with_flag(error)}") from None
    warn_of(job.warnings())
    return job.engine.counts


def _serve(plan: Plan, connect: Connect, options: dict[str, Any]) -> None:
    from pubsub_pipelines import PipelineError
    from pubsub_pipelines.internal import Job, RetryLater, Status, parse_duration, serve

    warn_of(plan.warnings)
    part, until_idle = parse_part(options["shard"]), options["until_idle"]
    own = plan.name if part is None else "{}.{}-of-{}".format(plan.name, *part)
    job = Job(
        options["state"] or STATE / own,
        options["key_file"],
        part,
        options["memory"],
        parse_duration(until_idle, "--until-idle") / 1e9 if until_idle else math.inf,
        resume_from=options["resume_from"],
        allows_partial=options["allow_partial"],
    )

    def stop(*_: object) -> None:
        """Stop after a last commit. A second signal stops at once, and the checkpoint recovers."""
        if job.stop.is_set():
            raise KeyboardInterrupt
        job.stop.set()

    def started(key: str) -> None:
        for how in (signal.SIGINT, signal.SIGTERM):
            signal.signal(how, stop)
        shard = f" as shard {options['shard']}" if options["supervised"] and part else ""
        click.echo(f"Running {plan.name}{shard}. Its audit key is {key}.")

    if options["supervised"]:
        threading.Thread(target=_stop_with_supervisor, daemon=True).start()
    if options["metrics_listen"]:
        serve_metrics(options["metrics_listen"], lambda: filter(None, [Status.read(job.state)]))
    logging.getLogger("httpx").setLevel(logging.WARNING)
    logging.getLogger("pubsub_sgx").propagate = False  # `with_connection` already prints these.
    with connect() as client:
        try:
            engine = serve(plan, client, job, started)
        except PipelineError as error:
            if not options["supervised"] or isinstance(error, RetryLater):
                raise
            status(f"Error: {own}: {error}")
            raise click.exceptions.Exit(EXIT_FOR_GOOD) from None
    status(f"{own}: {flow(engine.counts)}." if options["supervised"] else f"{flow(engine.counts)}.")
    if options["supervised"] and engine.has_ended:
        raise click.exceptions.Exit(EXIT_ENDED)


def _given_by_supervisor() -> Plan:
    """The definition as `pipeline up` read it, so that a restart is not caught by an edit."""
    from pubsub_pipelines.internal import Plan

    return Plan(json.loads(sys.stdin.buffer.readline()))


def _stop_with_supervisor() -> None:
    """`pipeline up` closes the pipe to stop its workers, and so does its death."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
