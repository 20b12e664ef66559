"""`pubsub-sgx witness`: the server, its keeper's commands, and those of a broker's owner."""

from __future__ import annotations

import asyncio
import signal
from contextlib import closing
from pathlib import Path

import click

from pubsub_cli.log_source import SOURCE_SETTINGS, open_source
from pubsub_cli.output import failure, status
from pubsub_cli.process import prepare_process
from pubsub_cli.settings import Settings, with_settings
from pubsub_proxy.base.addresses import PORT_MAX, Address
from pubsub_proxy.log.chain import read_blobs
from pubsub_proxy.log.sealing import Sealer
from pubsub_proxy.net.http.server import listen
from pubsub_proxy.witness.codes import decode_code, encode_code
from pubsub_proxy.witness.enrolment import poll, voucher_for_newcomer
from pubsub_proxy.witness.ledger import Ledger
from pubsub_proxy.witness.link import NoAnswer, UnknownLog
from pubsub_proxy.witness.messages import EMPTY, Head, Voucher, log_signer, new_epoch, public_key
from pubsub_proxy.witness.server import start_server
from pubsub_proxy.witness.settings import parse_key, parse_witnesses
from pubsub_schemas.errors import InvalidSetting

_FOLDER = click.Path(file_okay=False, path_type=Path)
_OWNER_SETTINGS = ["witnesses", "witness_timeout_s", *SOURCE_SETTINGS]
_keepers_folder = click.option(
    "--dir", "folder", type=_FOLDER, required=True, help="The witness's folder."
)
_log_key = click.option(
    "--for-log",
    metavar="KEY",
    help="The log's public key, as the proxy prints it, if only the enclave has the log's keys.",
)


@click.group(invoke_without_command=True, no_args_is_help=True)
@click.option("--dir", "folder", type=_FOLDER, help="The witness's folder; it is made if missing.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, PORT_MAX),
    default=7443,
    show_default=True,
    help="Port to listen on; 0 picks a free one.",
)
@click.option(
    "--max-connections",
    type=click.IntRange(1),
    default=1000,
    show_default=True,
    help="Open connections; each proxy has one.",
)
@click.pass_context
def witness(
    context: click.Context, folder: Path | None, host: str, port: int, max_connections: int
) -> None:
    """Run a witness, which exposes a rollback of a broker's log.

    Run it where the broker's host has no control. It prints its entry for the broker's setting
    `witnesses`.
    """
    if context.invoked_subcommand is not None:
        if folder is not None:
            raise click.UsageError(f"give --dir after `{context.invoked_subcommand}`")
        return
    if folder is None:
        raise click.UsageError("Missing option '--dir'.")
    prepare_process()
    with closing(Ledger(folder, may_create=True)) as ledger:
        asyncio.run(_serve(ledger, Address(host, port), max_connections))


@witness.command()
@_log_key
@with_settings(*_OWNER_SETTINGS)
def enrol(settings: Settings, for_log: str | None) -> None:
    """As the owner, print the code for new witnesses."""
    log_key, answers = _poll(settings, for_log)
    if all(isinstance(each, UnknownLog) for each in answers):
        is_new = settings.log is None and settings.url is None and not settings.folder.log.exists()
        voucher = _first_voucher(EMPTY if is_new or for_log else asyncio.run(_head(settings)))
    elif (latest := voucher_for_newcomer(answers)) is not None:
        voucher = latest
    else:
        raise failure(
            "too few witnesses answer to tell what a new one must hold; start the others or, if "
            "they are lost, run `pubsub-sgx witness reset`"
        )
    _print_code(settings, log_key, voucher, "")


@witness.command()
@_log_key
@with_settings(*_OWNER_SETTINGS)
def reset(settings: Settings, for_log: str | None) -> None:
    """As the owner, print the code for a restored log.

    Witnesses that accept it give up whatever this log lacks, revocations included.
    """
    head = EMPTY if for_log else asyncio.run(_head(settings))
    log_key, _ = _poll(settings, for_log)
    _print_code(settings, log_key, _first_voucher(head), " --reset")


@witness.command()
@click.argument("code")
@_keepers_folder
@click.option("--reset", "may_reset", is_flag=True, help="Give up what it holds of that log.")
def accept(code: str, folder: Path, may_reset: bool) -> None:
    """As a keeper, accept the owner's code. The witness may be running."""
    with closing(Ledger(folder)) as ledger:
        log_key, voucher = decode_code(code, ledger.key)
        before = ledger.accept(log_key, voucher, may_reset=may_reset)
    if before is not None and before.epoch == voucher.epoch:
        status(f"Log {log_key.hex()} is witnessed already, at record {before.head.number}.")
    else:
        status(f"Log {log_key.hex()} is now witnessed from record {voucher.head.number}.")


@witness.command()
@_keepers_folder
def show(folder: Path) -> None:
    """As a keeper, print the witness's key and what it holds."""
    with closing(Ledger(folder)) as ledger:
        click.echo(f"Key: {ledger.key.hex()}")
        for log_key, voucher in ledger.logs().items():
            number, digest = voucher.head
            click.echo(f"Log {log_key.hex()}: record {number}, hash {digest.hex()}")


async def _serve(ledger: Ledger, address: Address, connections_max: int) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    with listen(address) as listener:
        url = f"ws://{Address(address.host, listener.getsockname()[1])}"
        async with await start_server(ledger, listener, connections_max):
            click.echo(f'Ready as {{url = "{url}", key = "{ledger.key.hex()}"}}')
            await stop.wait()


def _poll(settings: Settings, for_log: str | None) -> tuple[bytes, list[Voucher | NoAnswer]]:
    """Prints what each witness holds. Returns the log's public key, and their answers."""
    if not (listed := parse_witnesses(settings)):
        raise InvalidSetting("witnesses", "none is listed", "add them to config.toml")
    if for_log is None:
        log_key = public_key(log_signer(settings.folder.log_keys()))
    else:
        log_key = parse_key(for_log, "--for-log")
    answers = asyncio.run(poll(listed, log_key, settings.witness_timeout_s))
    for each, answer in zip(listed, answers, strict=True):
        said = answer if isinstance(answer, NoAnswer) else f"holds record {answer.head.number}"
        status(f"{each.url} {said}.")
    return log_key, answers


async def _head(settings: Settings) -> Head:
    keys = settings.folder.log_keys()
    async with open_source(settings, keys.log_id) as (source, _):
        if not (last := await source.last()):
            return EMPTY
        digest, _ = next(Sealer(keys).open_chain(last, await read_blobs(source, last, 0), None))
    return Head(last, digest)


def _first_voucher(head: Head) -> Voucher:
    return Voucher.first_of(new_epoch(head))


def _print_code(settings: Settings, log_key: bytes, voucher: Voucher, flags: str) -> None:
    click.echo(encode_code(log_key, voucher, (each.key for each in parse_witnesses(settings))))
    status(
        f"This code starts a witness at record {voucher.head.number}. Give it to each keeper, "
        f"who runs `pubsub-sgx witness accept CODE --dir DIR{flags}`."
    )
