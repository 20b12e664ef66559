"""Connection set-up that the blocking and the asyncio client share.

It builds the TLS context and the options for httpx and websockets, adds the credential, runs
attestation when it is due, and turns the libraries' exceptions into outcomes of `_core.steps`.
"""

import logging
import os
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import httpx
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode

from pubsub_sgx._attestation.expectations import Attestation, CasAttestation
from pubsub_sgx._attestation.trust import AttestedTrust
from pubsub_sgx._core.api import Api
from pubsub_sgx._core.steps import Answer, Closed, Connect, Failure, Request, Step
from pubsub_sgx._errors import AttestationError, InputError
from pubsub_sgx._faults import UNTRUSTED, failure_of
from pubsub_sgx._tokens import TokenFunction, TokenSource, bearer
from pubsub_sgx._websocket import WebSocket

FilePath = str | os.PathLike[str]
Certificate = FilePath | tuple[FilePath, FilePath]

TIMEOUT_S = 15.0
RETRY_FOR_S = 30.0
# A quarter of the broker's default limit on a request; larger ones are no faster.
BATCH_BYTES = 1 << 20
LINGER_S = 0.005

HTTP_ERRORS = (httpx.RequestError, OSError)
SOCKET_ERRORS = (WebSocketException, OSError, EOFError)

# The broker keeps an idempotency key this long. A later retry could store its events twice.
_IDEMPOTENCY_WINDOW_S = 600
# Room for one event with the longest ids of all 250,000 subscriptions that an identity may have.
_FRAME_BYTES_MAX = 64 << 20

# At DEBUG, websockets would log the token and the events.
_socket_logger = logging.getLogger("pubsub_sgx.websocket")
_socket_logger.setLevel(logging.INFO)


class _DirectConnect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """Follow no redirect, or the credential would go to a host that the caller did not name."""
        return exc


class Network:
    """A broker's address, and the trust and credential with which to reach it."""

    def __init__(
        self,
        url: str,
        ca: FilePath | None,
        cert: Certificate | None,
        token: str | TokenFunction | None,
        timeout_s: float,
        retry_for_s: float,
        batch_bytes: int,
        attest: Attestation | CasAttestation | None,
    ) -> None:
        if cert is not None and token is not None:
            raise InputError("give a certificate or a token, not both")
        if not (timeout_s > 0 and 0 <= retry_for_s <= _IDEMPOTENCY_WINDOW_S - 2 * timeout_s):
            raise InputError(
                f"the timeout must be positive, and twice it plus the retry time at most "
                f"{_IDEMPOTENCY_WINDOW_S} s, for which the broker recognises a repeated request"
            )
        self._url = _base_url(url)
        self._headers: dict[str, str] = {}
        self._tokens: TokenSource | None = None
        if callable(token):
            self._tokens = TokenSource(token, retry_for_s)
        elif token is not None:
            self._headers["Authorization"] = bearer(token)
        by_ca = _tls_context(ca)
        self._attested = (
            None if attest is None else AttestedTrust(self._url, attest, by_ca, timeout_s)
        )
        self._tls = by_ca if self._attested is None else self._attested.tls
        if cert is not None:
            _present(self._tls, cert)
        self.timeout_s = timeout_s
        anonymous = cert is None and token is None
        self.api = Api(self._url, anonymous, retry_for_s, batch_bytes, time.monotonic, self._proved)

    @property
    def renews_token(self) -> bool:
        return self._tokens is not None

    def authorized(self, step: Step, perform: Callable[[Step], object]) -> object:
        """Perform the step. If it goes to the broker, give it the token function's token."""
        if self._tokens is not None and isinstance(step, Request | Connect):
            return self._tokens.send(step, perform)
        return perform(step)

    def authorized_async(
        self, step: Step, perform: Callable[[Step], Awaitable[object]]
    ) -> Awaitable[object]:
        if self._tokens is not None and isinstance(step, Request | Connect):
            return self._tokens.send_async(step, perform)
        return perform(step)

    @property
    def must_attest(self) -> bool:
        return self._attested is not None and self._attested.is_due

    def attest(self) -> Failure | None:
        """Attest the broker, which blocks. Returns None if it passed.

        A caller that skips this cannot connect, since TLS trusts only attested certificates.
        """
        assert self._attested is not None
        try:
            self._attested.attest_if_due()
        except AttestationError as error:
            is_transient = error.code == "no_collateral"
            final = None if is_transient else error
            return Failure(str(error), sent=False, code=error.code, error=final)
        except HTTP_ERRORS as error:
            return failure_of(error, sent=False)
        return None

    def _proved(self) -> dict[str, Any]:
        if self._attested is None or self._attested.proof is None:
            raise InputError("this client attests nothing; make it with `attest`")
        return {**self._attested.proof.facts, "certificate": self._attested.proof.trusted_pem}

    def http_failure(self, error: Exception) -> Failure:
        unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout)
        return self._failure(error, sent=not unsent)

    def socket_outcome(self, error: Exception) -> Answer | Closed | Failure:
        if isinstance(error, InvalidStatus):
            response = error.response
            retry_after = next(iter(response.headers.get_all("Retry-After")), None)
            return Answer(response.status_code, bytes(response.body), retry_after)
        if isinstance(error, ConnectionClosed):
            if error.rcvd is not None:
                return Closed(error.rcvd.code, error.rcvd.reason)
            if error.sent is not None and error.sent.code == CloseCode.MESSAGE_TOO_BIG:
                return Failure(f"a frame is over {_FRAME_BYTES_MAX >> 20} MiB", permanent=True)
            return Failure("the connection was lost")
        return self._failure(error, sent=True)

    def http_options(self) -> dict[str, Any]:
        return {
            "base_url": self._url,
            "headers": {**self._headers, "Content-Type": "application/json"},
            "verify": self._tls,
            # Both libraries would follow HTTPS_PROXY, even to reach localhost.
            "trust_env": False,
        }

    def blocking_socket(self, target: str, headers: Mapping[str, str]) -> WebSocket:
        uri, headers = self._socket_uri(target), {**self._headers, **headers}
        return WebSocket(uri, headers, self._tls, self.timeout_s, _FRAME_BYTES_MAX, _socket_logger)

    def asyncio_socket(self, target: str, headers: Mapping[str, str]) -> connect:
        return _DirectConnect(
            self._socket_uri(target),
            additional_headers={**self._headers, **headers},
            ssl=self._tls,
            proxy=None,
            # Compressed sizes would tell an observer about the content.
            compression=None,
            # A pong queues behind a slow reader's unread frames, so pings would time out on a
            # healthy connection.
            ping_interval=None,
            open_timeout=self.timeout_s,
            # The reply to a close queues there too. Only a last ack needs that reply, and the
            # stream then sets a longer timeout.
            close_timeout=0.25,
            max_size=_FRAME_BYTES_MAX,
            max_queue=8,
            logger=_socket_logger,
        )

    def _failure(self, error: Exception, *, sent: bool) -> Failure:
        failure = failure_of(error, sent=sent)
        if self._attested is None or failure.code != UNTRUSTED:
            return failure
        reason = "its certificate is not one that was attested"
        if self._attested.on_unknown_certificate():
            return Failure(reason, sent=False)
        refusal = AttestationError("wrong_key", f"{reason}; check the URL and the session")
        return Failure(reason, sent=False, error=refusal)

    def _socket_uri(self, target: str) -> str:
        return "wss" + self._url.removeprefix("https") + target


def http_answer(response: httpx.Response) -> Answer:
    return Answer(response.status_code, response.content, response.headers.get("Retry-After"))


def _base_url(url: str) -> str:
    with suppress(httpx.InvalidURL, UnicodeError):
        parsed = httpx.URL(url)
        extras = parsed.userinfo or parsed.query or parsed.fragment
        addressed = parsed.host and 0 <= (parsed.port or 0) < 1 << 16
        if parsed.scheme == "https" and addressed and not extras:
            return str(parsed).rstrip("/?#")
    raise InputError("the URL must look like https://HOST:PORT, with no password or query")


def _tls_context(ca: FilePath | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        if ca is None:
            context.load_default_certs()
        else:
            context.load_verify_locations(ca)
    except OSError as error:
        raise InputError(_unusable("CA", error, "a PEM certificate, such as ca.pem")) from None
    return context


def _present(context: ssl.SSLContext, cert: Certificate) -> None:
    chain, key = cert if isinstance(cert, tuple) else (cert, None)
    try:
        # With no password given, OpenSSL would stop and ask the terminal for one.
        context.load_cert_chain(chain, key, password="")
    except OSError as error:
        wanted = "a PEM certificate with its unencrypted key, as `pubsub-sgx issue` writes"
        raise InputError(_unusable("certificate", error, wanted)) from None


def _unusable(role: str, error: OSError, wanted: str) -> str:
    # The path is left out, for it may be a token or a key given in the wrong place.
    problem = "it holds something else" if isinstance(error, ssl.SSLError) else error.strerror
    return f"cannot use the {role} file: {problem}; give the path of {wanted}"
