"""The matcher's process. `pubsub-sgx serve` and `pubsub-sgx matcher` start it."""

from __future__ import annotations

import argparse
import os
import signal
import socket
import sys
import threading

from pubsub_matcher import server
from pubsub_matcher.session import interpreter
from pubsub_schemas import enclaves, logs
from pubsub_schemas.errors import InvalidSetting


def main() -> None:
    parser = argparse.ArgumentParser(prog="pubsub_matcher", description="A PubSub-SGX matcher.")
    parser.add_argument("--ca", required=True, help="PEM file of the link's CA")
    parser.add_argument("--cert", required=True, help="PEM file with certificate and key")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=9443)
    parser.add_argument("--runtime", choices=enclaves.RUNTIMES, default=enclaves.NATIVE)
    parser.add_argument("--require-enclave", action="store_true", help="refuse to run natively")
    parser.add_argument("--json-logs", action="store_true", help="log one JSON object a line")
    parser.add_argument(
        "--supervised",
        type=int,
        metavar="FD",
        help="listen on this inherited socket, and exit when standard input closes",
    )
    arguments = parser.parse_args()
    logs.start(arguments.json_logs, text_prefix="matcher: ")
    # A matcher holds no state that its proxies cannot send again, so it can exit at any moment.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: os._exit(0))

    try:
        if arguments.require_enclave:
            enclaves.require_enclave(arguments.runtime)
        context = server.tls_context(arguments.ca, arguments.cert)
    except InvalidSetting as error:
        sys.exit(error.detail)
    except OSError as error:
        sys.exit(f"cannot load {arguments.ca} and {arguments.cert}: {error}; check both files")
    try:
        quote = server.quote_for(arguments.cert, arguments.runtime)
    except OSError as error:
        sys.exit(f"the platform gave no quote: {error}; check its AESM service")
    if arguments.supervised is not None:
        threading.Thread(target=_exit_with_supervisor, daemon=True).start()
        server.serve(socket.socket(fileno=arguments.supervised), context, quote)
    family = socket.AF_INET6 if ":" in arguments.host else socket.AF_INET
    try:
        listener = socket.create_server((arguments.host, arguments.port), family=family)
    except OSError as error:
        sys.exit(f"cannot listen: {error}; choose another address")
    host, port = listener.getsockname()[:2]
    where = enclaves.describe(arguments.runtime)
    print(f"Matcher ready on {host}:{port} ({interpreter()}). {where}", flush=True)
    server.serve(listener, context, quote)


def _exit_with_supervisor() -> None:
    """Exits when standard input closes, as it does however the supervisor ends, even by SIGKILL."""
    while os.read(sys.stdin.fileno(), 4096):
        pass
    os._exit(0)


if __name__ == "__main__":
    main()
