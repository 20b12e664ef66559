"""Recognises the environment variables that Kubernetes calls service links.

Kubernetes gives every container a set of variables for each Service in its namespace. Those of a
Service named `pubsub-sgx` or `pubsub-sgx-proxy` have the prefix of our settings, and some have a
setting's very name, as in PUBSUB_SGX_PORT=tcp://10.0.0.7:8443. So the value decides too.
"""

from __future__ import annotations

import re

_ADDRESS = r"[0-9a-fA-F]*[.:][0-9a-fA-F.:]+"
_SERVICE_LINK = re.compile(
    rf"""\w+_(?:
        SERVICE_HOST={_ADDRESS}
      | SERVICE_PORT(?:_\w+)?=\d+            # The first port, and each one that has a name.
      | PORT=(?:tcp|udp|sctp)://\S+
      | PORT_\d+_(?:TCP|UDP|SCTP)(?:_PROTO|_PORT|_ADDR)?=\S+
    )""",
    re.VERBOSE,
)


def is_service_link(variable: str, value: str) -> bool:
    return _SERVICE_LINK.fullmatch(f"{variable}={value}") is not None
