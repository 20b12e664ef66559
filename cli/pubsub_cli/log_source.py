"""Opens a broker's log for reading: its store, or the broker itself if that has it locked."""

from __future__ import annotations

import base64
import secrets
import time
from collections.abc import AsyncIterator, Generator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import fields
from typing import Any, NamedTuple

import httpx
import orjson

from pubsub_cli.connection import bearer_token, demanded_enclave
from pubsub_cli.output import failure
from pubsub_cli.settings import Settings
from pubsub_proxy.base.addresses import Address
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log.settings import LogSettings
from pubsub_proxy.log.sqlite import InUse
from pubsub_proxy.log.store import Gone, Source, Store, StoreFailed
from pubsub_proxy.log.stores import open_store
from pubsub_schemas.errors import Invalid
from pubsub_schemas.identity import Identity
from pubsub_sgx import PubSubError
from pubsub_sgx.internal import BATCH_BYTES, HTTP_ERRORS, Network, failure_of

STORE_SETTINGS = [field.name for field in fields(LogSettings)]
SOURCE_SETTINGS = ["url", "ca", *STORE_SETTINGS]

_TIMEOUT_S = 60
_TOKEN_LIFE_S = 300
_CHECKPOINT_ATTEMPTS = 5


class Opened(NamedTuple):
    source: Source
    place: str  # Where the log is, in words for messages.


class _Replaced(Exception):
    """The broker wrote a newer checkpoint while the pages of this one were being read."""


@asynccontextmanager
async def open_source(
    settings: Settings, log_id: bytes, fix_for_url: str = "check --url"
) -> AsyncIterator[Opened]:
    """`fix_for_url` is the advice if the log's broker is not at the settings' URL."""
    folder = settings.folder
    store: Store | None = None
    if settings.log is not None or folder.log.exists():
        with suppress(InUse):
            store = await open_store(settings, folder.log, log_id)
    elif settings.url is None:
        fix = "check --dir, or say where the log is with --log or --url"
        raise Invalid(str(folder.log), "there is no such file", fix)
    if store is not None:
        async with aclosing(store):
            yield Opened(store, str(folder.log) if settings.log is None else "the log on NATS")
        return
    async with _client(settings, folder) as client:
        remote = _Remote(client, fix_for_url)
        await remote.check_is(log_id)
        yield Opened(remote, f"the log of {client.base_url}")


class _Remote:
    """A `Source` over /v1/log."""

    def __init__(self, client: httpx.AsyncClient, fix_for_url: str) -> None:
        self._client = client
        self._fix = fix_for_url

    async def check_is(self, log_id: bytes) -> None:
        if (await self._get("/v1/log"))["id"] != log_id.hex():
            raise failure(f"the broker at {self._client.base_url} has another log; {self._fix}")

    async def last(self) -> int:
        return int((await self._get("/v1/log"))["last"])

    async def read(self, first: int, bytes_wanted: int) -> list[bytes]:
        return _blobs(await self._get("/v1/log/records", first=first))

    async def load_checkpoint(self) -> list[bytes]:
        for _ in range(_CHECKPOINT_ATTEMPTS):
            with suppress(_Replaced):
                parts = _blobs(page := await self._get("/v1/log/checkpoint"))
                while page["next"] is not None:
                    page = await self._get("/v1/log/checkpoint", after=page["next"])
                    parts += _blobs(page)
                return parts
        raise StoreFailed("checkpoints come faster than one loads", "raise checkpoint_bytes")

    async def _get(self, path: str, **query: int | str) -> Any:
        broker = f"the broker at {self._client.base_url}"
        try:
            answer = await self._client.get(path, params=query)
            document = orjson.loads(answer.content)
        except HTTP_ERRORS as error:
            problem = (
                f"cannot read the log through {broker}: {failure_of(error, sent=False).reason}"
            )
            raise failure(f"{problem}; {self._fix}") from None
        except orjson.JSONDecodeError:
            raise failure(f"{broker} does not answer in JSON; {self._fix}") from None
        if answer.is_success:
            return document
        if document.get("code") == "no_record":
            raise Gone
        if document.get("code") == "checkpoint_replaced":
            raise _Replaced
        raise failure(f"{broker} refused: {document.get('detail')}")


class _OwnToken(httpx.Auth):
    """An operator's token, signed with the folder's key. It is short-lived, and renews itself."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        # The name is random, so that no org's admin can have blocked it.
        name = f"log-reader-{secrets.token_hex(8)}"
        self._identity = Identity("pubsub-sgx", name, frozenset(), frozenset({"operator"}))
        self._token, self._renew_at_s = "", 0.0

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if time.time() >= self._renew_at_s:
            self._token = self._folder.issue_token(self._identity, _TOKEN_LIFE_S)
            self._renew_at_s = time.time() + _TOKEN_LIFE_S / 2
        request.headers["Authorization"] = f"Bearer {self._token}"
        yield request


def _client(settings: Settings, folder: Folder) -> httpx.AsyncClient:
    host = "localhost" if settings.host in ("0.0.0.0", "::") else settings.host
    url, ca = settings.url or f"https://{Address(host, settings.port)}", settings.ca or folder.ca
    # Prefer a token of our own making. The settings' `cert` or `token` is often a tenant's, and
    # reading the log needs the operator role.
    auth = _OwnToken(folder) if folder.token_signer.exists() else None
    try:
        token = None if auth else bearer_token(settings)
        credential = None if auth else settings.cert, token() if callable(token) else token
        attest = demanded_enclave(settings)
        network = Network(url, ca, *credential, _TIMEOUT_S, 0, BATCH_BYTES, attest)
    except PubSubError as error:
        raise failure(str(error)) from None
    if network.must_attest and (refused := network.attest()):
        raise failure(refused.reason)
    return httpx.AsyncClient(auth=auth, **network.http_options())


def _blobs(page: Any) -> list[bytes]:
    return [base64.b64decode(item) for item in page["items"]]
