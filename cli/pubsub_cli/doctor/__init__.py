"""`pubsub-sgx doctor`: checks the machine and the broker's folder, and names each fix."""

from __future__ import annotations

import time

import click

from pubsub_cli.doctor.keys import check_keys
from pubsub_cli.doctor.machine import check_machine
from pubsub_cli.doctor.partners import check_client_cas, check_issuers
from pubsub_cli.doctor.witnesses import check_witnesses
from pubsub_cli.output import report
from pubsub_cli.settings import Settings, with_settings


@click.command()
@with_settings("pypy", "server_cert", "client_cas", "issuers", "witnesses")
def doctor(settings: Settings) -> None:
    """Check this machine and the broker's folder.

    It looks at PyPy, the clock, SGX devices, enclave runtimes, the keys' permissions, the dates of
    certificates, outside CAs and issuers, and witnesses. It changes nothing, and contacts only the
    witnesses. The exit status is 1 if there is a fault.
    """
    now_s = time.time()
    checks = check_machine, check_keys, check_client_cas, check_issuers, check_witnesses
    report(finding for check in checks for finding in check(settings, now_s))
