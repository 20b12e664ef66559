"""Fetches an OpenID Connect issuer's public keys, and keeps the last ones if a fetch fails."""

from __future__ import annotations

import asyncio
import logging
import ssl
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Any, NoReturn

import httpx

from pubsub_proxy.base.waiting import wait_at_most
from pubsub_proxy.identity.issuer_tokens import Keys, usable_keys
from pubsub_proxy.identity.issuers import Issuer
from pubsub_schemas import strict_json
from pubsub_schemas.errors import InvalidJson, Unavailable, describe_bug
from pubsub_schemas.limits import KIB

REFRESH_S = 300
PAUSE_S = 1  # The least time between fetches, however many tokens ask for one.
TIMEOUT_S = 10  # For each document.
WAITING_MAX = 256

_RETRY_S = 10
_DOCUMENT_BYTES_MAX = 256 * KIB
_KEYS_MAX = 100
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": "pubsub-sgx"}

logger = logging.getLogger(__name__)


class _FetchFailed(Exception):
    """A fetch failed. The text is logged, so it must quote nothing that the issuer sent."""


class IssuerKeys:
    """Overflow: with WAITING_MAX requests waiting for the next fetch, a further one gets 503."""

    def __init__(self, issuer: Issuer, on_change: Callable[[], None]) -> None:
        self.issuer = issuer
        self.keys: Keys = {}
        self._on_change = on_change
        self._listed: list[Any] | None = None
        self._fault: str | None = None
        self._waiting: list[asyncio.Future[bool]] = []
        self._wanted = asyncio.Event()

    async def refresh(self) -> None:
        """Waits for a fetch that starts after this call. A key still unknown can be refused."""
        if len(self._waiting) < WAITING_MAX:
            self._waiting.append(fetched := asyncio.get_running_loop().create_future())
            self._wanted.set()
            if await fetched:
                return
        problem = "the token's key is not known yet, and its issuer cannot be asked now"
        fix = "try again; the broker's log gives any lasting cause"
        raise Unavailable(problem, fix, code="issuer_unavailable")

    async def watch(self) -> NoReturn:
        while True:
            self._wanted.clear()
            waiting, self._waiting = self._waiting, []
            is_fresh = False
            try:
                is_fresh = await self._update()
            finally:
                for fetched in waiting:
                    if not fetched.done():
                        fetched.set_result(is_fresh)
            await asyncio.sleep(PAUSE_S)
            await wait_at_most(REFRESH_S if is_fresh else _RETRY_S, self._wanted)

    async def _update(self) -> bool:
        place, before = self.issuer.place, self._fault
        try:
            listed = await _fetch_keys(self.issuer)
            keys = usable_keys(listed, self.issuer.algorithms)
        except Exception as error:  # Nothing that an issuer does may stop the broker.
            self._fault = _describe(error)
            if self._fault != before:
                logger.warning("%s: keeping the keys in use, as %s", place, self._fault)
            return False
        if listed != self._listed or before is not None:
            self.keys, self._listed, self._fault = keys, listed, None
            self._on_change()
            count = len({id(key) for key in keys.values()})
            level = logging.INFO if count else logging.WARNING
            logger.log(level, "%s: keys that suit its `algorithms`: %d", place, count)
        return True


async def _fetch_keys(issuer: Issuer) -> list[Any]:
    # A bare transport follows no redirect, reads no proxy from variables, and logs no URL.
    async with httpx.AsyncHTTPTransport(verify=issuer.tls, trust_env=False) as transport:
        url = issuer.jwks_url or await _discover(transport, issuer)
        listed = (await _get(transport, url, "key set")).get("keys")
    if not isinstance(listed, list) or len(listed) > _KEYS_MAX:
        raise _FetchFailed(f"its key set is not a list of up to {_KEYS_MAX} keys")
    return listed


async def _discover(transport: httpx.AsyncHTTPTransport, issuer: Issuer) -> httpx.URL:
    own = httpx.URL(issuer.url.rstrip("/") + "/.well-known/openid-configuration")
    document = await _get(transport, own, "discovery document")
    if document.get("issuer") != issuer.url:
        raise _FetchFailed(
            "its discovery document names another issuer; `url` must be just the same"
        )
    # An issuer is trusted for identities, not to send the broker to other machines.
    with suppress(httpx.InvalidURL):
        url = httpx.URL(str(document.get("jwks_uri")))
        if (url.scheme, url.netloc) == (own.scheme, own.netloc):
            return url
    raise _FetchFailed("its jwks_uri is missing or is on another origin; set `jwks_url`")


async def _get(transport: httpx.AsyncHTTPTransport, url: httpx.URL, what: str) -> dict[str, Any]:
    # TCP and TLS each get this long, so both end before the overall timeout. If that cancelled a
    # handshake, its socket would be left open.
    extensions = {"timeout": {"connect": 0.4 * TIMEOUT_S}}
    request, content = httpx.Request("GET", url, headers=_HEADERS, extensions=extensions), b""
    async with (
        asyncio.timeout(TIMEOUT_S),
        aclosing(await transport.handle_async_request(request)) as answer,
    ):
        if answer.status_code != httpx.codes.OK:
            raise _FetchFailed(f"the request for its {what} got status {answer.status_code}")
        async for chunk in answer.aiter_raw():
            content += chunk
            if len(content) > _DOCUMENT_BYTES_MAX:
                raise _FetchFailed(f"its {what} has over {_DOCUMENT_BYTES_MAX} bytes")
    with suppress(InvalidJson):
        if isinstance(document := strict_json.loads(content), dict):
            return document
    raise _FetchFailed(f"its {what} is not a JSON object")


def _describe(error: Exception) -> str:
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if cause is not None:
        return f"its certificate does not verify (OpenSSL's error {cause.verify_code}); check `ca`"
    if isinstance(error, TimeoutError | httpx.TimeoutException):
        return "it gave no whole answer in time"
    if isinstance(error, httpx.TransportError):
        return f"it cannot be reached ({type(error).__name__})"
    return str(error) if isinstance(error, _FetchFailed) else describe_bug(error)
