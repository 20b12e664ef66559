"""`pubsub-sgx ca`: rolls the CA of the server and its clients over."""

from __future__ import annotations

import click

from pubsub_cli.output import status
from pubsub_cli.settings import Settings, with_settings


@click.group()
def ca() -> None:
    """Replace the CA, with both trusted for a while. Running proxies follow by themselves."""


@ca.command()
@click.option("--stage", is_flag=True, help="Only trust the new CA. The next rotate signs with it.")
@with_settings()
def rotate(settings: Settings, stage: bool) -> None:
    """Sign with a new CA from now on."""
    folder = settings.folder
    if stage:
        folder.stage_authority()
        status(f"Give {folder.ca} to every client and proxy, then run `pubsub-sgx ca rotate`.")
    else:
        folder.rotate_authority()
        status("The new CA now signs. Issue new certificates, then run `pubsub-sgx ca drop-old`.")
        if settings.renew_old_cas:
            status("`renew_old_cas` is set, so a stolen certificate can renew into the new CA too.")
        else:
            status("Old certificates cannot renew, unless the proxies have `renew_old_cas` set.")


@ca.command("drop-old")
@with_settings()
def drop_old(settings: Settings) -> None:
    """Stop trusting earlier CAs and their certificates."""
    folder = settings.folder
    folder.drop_old_authorities()
    status(f"{folder.ca} no longer holds an earlier CA.")


@ca.command("new-link")
@with_settings()
def new_link(settings: Settings) -> None:
    """Replace the keys of the matcher link.

    Proxies and matchers must then be restarted.
    """
    folder = settings.folder
    folder.replace_link_keys()
    status(f"Copy {folder.keys}/link-*.pem to every proxy and matcher, and restart them all.")
