"""`matcher`: one matcher alone, for a proxy that runs elsewhere."""

from __future__ import annotations

import os

import click

from pubsub_cli.interpreters import find_interpreter, matcher_command, matcher_environment
from pubsub_cli.process import prepare_process
from pubsub_cli.settings import Settings, with_settings
from pubsub_proxy.base.addresses import Address
from pubsub_schemas.errors import InvalidSetting


@click.command()
@with_settings("matcher_listen", "pypy", "json_logs")
def matcher(settings: Settings) -> None:
    """Run one matcher alone.

    Of the broker's folder it needs only keys/link-trust.pem and keys/link-matcher.pem.
    """
    prepare_process(settings.json_logs)
    if settings.require_enclave:
        problem = "an enclave cannot start the matcher through this command"
        raise InvalidSetting("require_enclave", problem, "run `pypy3 -m pubsub_matcher` there")
    address = Address.parse(settings.matcher_listen, "matcher_listen")
    folder = settings.folder
    for needed in (folder.link_trust, folder.link_matcher):
        if not needed.exists():
            fix = "copy it from the proxy's folder, which `pubsub-sgx init` fills"
            raise InvalidSetting(str(needed), "this file is missing", fix)
    command = matcher_command(find_interpreter(settings.pypy), folder, settings.json_logs)
    command += ["--host", address.host, "--port", str(address.port)]
    os.execve(command[0], command, matcher_environment())
