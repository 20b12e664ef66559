"""Turns the exceptions of httpx, websockets and ssl into `Failure` values.

The libraries' own messages are not passed on, since they may quote a token or an event.
"""

import socket
import ssl
from collections.abc import Iterator

import httpx

from pubsub_sgx._core.steps import Failure

UNTRUSTED = "untrusted"


def failure_of(error: Exception, *, sent: bool) -> Failure:
    """`sent` is whether the request may have reached the broker."""
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            reason = (
                f"its certificate is not trusted ({cause.verify_message}); "
                "give the broker's ca.pem as the CA, and a host name that the certificate covers"
            )
            return Failure(reason, sent, permanent=True, code=UNTRUSTED)
        if isinstance(cause, ssl.SSLError) and _is_tls_refusal(cause):
            reason = f"TLS was refused ({cause.reason}); check the port and the client certificate"
            return Failure(reason, sent, permanent=True)
        if isinstance(cause, TimeoutError | httpx.TimeoutException):
            return Failure("no answer in time", sent)
        if isinstance(cause, ConnectionRefusedError):
            return Failure("connection refused (is the broker running?)", sent)
        if isinstance(cause, socket.gaierror):
            return Failure("the host name does not resolve", sent)
    if not sent:
        return Failure("cannot connect (is the broker running?)", sent)
    # Under TLS 1.3, this is all that a client sees when its certificate is turned down.
    return Failure("the connection was lost (a restart, or an expired or foreign certificate)")


def certificate_fault(error: Exception) -> str | None:
    """Why the server's certificate was not trusted, if that is what caused the error."""
    faults = (each for each in _causes(error) if isinstance(each, ssl.SSLCertVerificationError))
    return next((each.verify_message for each in faults), None)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _is_tls_refusal(error: ssl.SSLError) -> bool:
    reason = getattr(error, "reason", None) or ""
    return any(word in reason for word in ("CERTIFICATE", "UNKNOWN_CA", "VERSION"))
