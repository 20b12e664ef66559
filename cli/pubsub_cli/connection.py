"""What the commands that talk to a broker share: its address, a credential, and plain errors."""

import functools
import logging
import signal
from collections.abc import Callable
from typing import Any

import click

from pubsub_cli.output import failure, status
from pubsub_cli.settings import Settings, with_settings
from pubsub_sgx import Client, PubSubError

Connect = Callable[..., Client]


class _StatusHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        status(record.getMessage())


def with_connection(command: Callable[..., None]) -> Callable[..., None]:
    """Add the connection's options, and pass the command `connect`, which makes a client.

    SIGTERM then interrupts the command as Ctrl-C does, so that it can clean up after either.
    """

    @with_settings("url", "ca", "cert", "token")
    @click.option(
        "--retry-for",
        type=click.FloatRange(0, 540),
        default=30,
        show_default=True,
        metavar="SECONDS",
        help="How long to keep trying a broker that is away or busy.",
    )
    @functools.wraps(command)
    def connected(*, settings: Settings, retry_for: float, **options: Any) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        logging.getLogger("pubsub_sgx").addHandler(_StatusHandler(logging.WARNING))
        own_ca = settings.dir / "ca.pem"
        connect = functools.partial(
            Client,
            settings.url or f"https://localhost:{settings.port}",
            ca=settings.ca or (own_ca if own_ca.exists() else None),
            cert=settings.cert,
            token=settings.token,
            retry_for_s=retry_for,
        )
        try:
            command(connect=connect, **options)
        except PubSubError as error:
            raise failure(str(error)) from None

    return connected
