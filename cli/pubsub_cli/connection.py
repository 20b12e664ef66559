"""What the commands that talk to a broker share: its address, a credential, and plain errors."""

import functools
import logging
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pubsub_cli.output import failure, status
from pubsub_cli.settings import Settings, with_settings
from pubsub_cli.token_file import read_token
from pubsub_sgx import Attestation, CasAttestation, Client, InputError, PubSubError

Connect = Callable[..., Client]


class _StatusHandler(logging.Handler):
    """Shows the client's warnings, such as those about retries, on standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        status(record.getMessage())


def with_connection(command: Callable[..., None]) -> Callable[..., None]:
    """Add the connection's options, and pass the command `connect`, which makes a client."""

    @with_client_settings("url", "ca", "cert", "token", "token_file")
    @functools.wraps(command)
    def connected(*, settings: Settings, retry_for: float, **options: Any) -> None:
        command(connect=connector(settings, retry_for), **options)

    return connected


def with_client_settings(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """As `with_settings`, for a command that calls a broker. It also gets `retry_for`.

    SIGTERM then interrupts the command as Ctrl-C does, so that it can clean up after either.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @with_settings(*names)
        @click.option(
            "--retry-for",
            type=click.FloatRange(0, 540),
            default=30,
            show_default=True,
            metavar="SECONDS",
            help="How long to keep trying a broker that is away or busy.",
        )
        @functools.wraps(command)
        def run(**options: Any) -> None:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            logging.getLogger("pubsub_sgx").addHandler(_StatusHandler(logging.WARNING))
            try:
                command(**options)
            except PubSubError as error:
                raise failure(str(error)) from None

        return run

    return decorate


def connector(settings: Settings, retry_for_s: float) -> Connect:
    return functools.partial(
        Client,
        broker_url(settings),
        ca=trusted_ca(settings),
        cert=settings.cert,
        token=bearer_token(settings),
        retry_for_s=retry_for_s,
        attest=demanded_enclave(settings),
    )


def broker_url(settings: Settings) -> str:
    return settings.url or f"https://localhost:{settings.port}"


def trusted_ca(settings: Settings) -> Path | None:
    own = settings.dir / "ca.pem"
    return settings.ca or (own if own.exists() else None)


def bearer_token(settings: Settings) -> str | Callable[[], str] | None:
    if settings.token_file is None:
        return settings.token
    if settings.token is not None:
        raise InputError("give a token or a token file, not both")
    read = functools.partial(read_token, settings.token_file)
    # A pipe, such as /dev/stdin or a shell's process substitution, can be read only once.
    return read if settings.token_file.is_file() else read()


def demanded_enclave(settings: Settings) -> Attestation | CasAttestation | None:
    """The enclave that the settings say the broker must be, or None if they name none.

    Incomplete settings raise InputError: to ignore them would send data to an unattested broker.
    """
    of_cas = settings.cas, settings.cas_key, settings.cas_session
    if any(of_cas) or settings.cas_ca_key or settings.cas_session_file:
        if settings.mrenclave or settings.settings_digest:
            raise InputError("give a CAS for SCONE, or a measurement for Gramine, not both")
        cas, key, session = (each or "" for each in of_cas)
        pins = settings.cas_ca_key, settings.cas_session_file
        return CasAttestation(cas, key, session, *pins, settings.accept_tcb, settings.allow_debug)
    if not (settings.mrenclave or settings.settings_digest):
        return None
    return Attestation(
        settings.mrenclave,
        settings.settings_digest,
        settings.accept_tcb,
        settings.allow_debug,
        settings.collateral,
        settings.pccs,
        settings.pccs_ca,
    )
