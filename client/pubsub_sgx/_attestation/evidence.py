"""What attestation under Gramine and under SCONE share: its result, and its one HTTP request."""

import ssl
from contextlib import suppress
from typing import Any, NamedTuple

import httpx
import orjson

_BYTES_MAX = 1 << 20


class Proof(NamedTuple):
    trusted_pem: str  # The one certificate to trust from now on: a proxy's own, or its CA's.
    facts: dict[str, Any]


def get_document(
    url: str, tls: ssl.SSLContext, timeout_s: float, server_name: str | None = None
) -> tuple[dict[str, Any], bytes]:
    """A JSON object, empty if none came, and the certificate of the connection that it came on."""
    extensions = {"sni_hostname": server_name} if server_name else {}
    with (
        httpx.Client(verify=tls, trust_env=False, timeout=timeout_s) as http,
        http.stream("GET", url, extensions=extensions) as response,
    ):
        connection = response.extensions["network_stream"].get_extra_info("ssl_object")
        certificate: bytes = connection.getpeercert(True)
        if response.is_server_error:  # As from a load balancer whose broker is restarting.
            raise ConnectionResetError
        body = next(response.iter_raw(_BYTES_MAX), b"")
    with suppress(ValueError):
        if response.is_success and isinstance(document := orjson.loads(body), dict):
            return document, certificate
    return {}, certificate
