"""The entry point of `pubsub-sgx`: it finds the subcommand, and reports its errors."""

from __future__ import annotations

import atexit
import errno
import gc
import importlib
import sys
from typing import Any

import click

from pubsub_cli.faults import describe

# The module of each command, in the order of --help. A module is imported only when its command
# runs, since the broker's imports would slow every client command.
_MODULES = {
    "demo": "demo",
    "serve": "serve",
    "issue": "issue",
    "invite": "invite",
    "join": "enrol",
    "renew": "enrol",
    "whoami": "credential",
    "publish": "publish",
    "subscribe": "subscribe",
    "subscription": "subscription",
    "webhook": "webhook",
    "search": "queries",
    "latest": "queries",
    "index": "index",
    "policy": "policy",
    "partner": "partner",
    "grants": "grants",
    "credential": "credential",
    "block": "admin",
    "audit": "admin",
    "id-window": "admin",
    "usage": "usage",
    "erase": "erase",
    "diagnose": "diagnose",
    "pipeline": "pipeline",
    "edge": "edge",
    "cluster": "cluster",
    "backup": "backup",
    "restore": "backup",
    "log": "log",
    "witness": "witness",
    "bench": "bench",
    "schema": "schema",
    "init": "issue",
    "proxy": "serve",
    "matcher": "matcher",
    "ca": "ca",
    "enclave": "enclave",
    "attest": "attest",
    "doctor": "doctor",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"pubsub_cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno == errno.EPIPE:
                raise  # click ends quietly.
            raise click.ClickException(describe(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pubsub-sgx")
def cli() -> None:
    """Share live JSON events by content, with the partners and fields that you choose."""


def main() -> None:
    # httpx loads a command line of its own, with rich and pygments, unless that import fails.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    # Most objects are made by imports, and live to the end. By default the collector would walk
    # them many times as they load, and again at exit.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    cli(prog_name="pubsub-sgx")
