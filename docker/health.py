"""The images' health check: `health.py proxy|matcher PORT`, or `health.py pipeline FOLDER`.

It uses only the standard library, and needs none of the broker's keys.
"""

from __future__ import annotations

import socket
import sys
import time
from pathlib import Path

TIMEOUT_S = 4
CHECKPOINT_AGE_MAX_S = 120  # Even an idle worker writes several checkpoints in this time.


def check_proxy(port: int) -> None:
    import http.client  # Imported here, since loading TLS would be most of a matcher's check.
    import ssl

    # The certificate is not verified: nothing secret is sent, and under SCONE no process outside
    # the enclave has the CA.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection("127.0.0.1", port, timeout=TIMEOUT_S, context=context)
    connection.request("GET", "/readyz")
    answer = connection.getresponse()
    if answer.status != http.client.OK:
        sys.exit(answer.read().decode())


def check_matcher(port: int) -> None:
    """Connect, send EOF, and wait for the matcher to close the connection.

    To connect is not enough, since the kernel accepts connections even for a process that is stuck.
    """
    with socket.create_connection(("127.0.0.1", port), TIMEOUT_S) as connection:
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)


def check_pipeline(state: Path) -> None:
    if time.time() - (state / "checkpoint").stat().st_mtime > CHECKPOINT_AGE_MAX_S:
        sys.exit(f"the worker has written no checkpoint for {CHECKPOINT_AGE_MAX_S} s")


if __name__ == "__main__":
    role, place = sys.argv[1:]
    try:
        if role == "pipeline":
            check_pipeline(Path(place))
        else:
            {"proxy": check_proxy, "matcher": check_matcher}[role](int(place))
    except OSError as error:
        sys.exit(f"the {role} gives no sign of life at {place}: {error}")
