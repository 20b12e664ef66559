"""`AsyncClient`: runs the operations of `_core.api` over httpx, on the event loop."""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx

from pubsub_sgx import _network
from pubsub_sgx._asyncio.publisher import AsyncPublisher
from pubsub_sgx._asyncio.results import AsyncResults
from pubsub_sgx._asyncio.stream import AsyncStream
from pubsub_sgx._base import BaseClient
from pubsub_sgx._core.api import Api
from pubsub_sgx._core.batch import Outbox
from pubsub_sgx._core.exchanges import Pages
from pubsub_sgx._core.feed import Feed
from pubsub_sgx._core.queries import Query
from pubsub_sgx._core.steps import Request, Sleep, Step, Steps, run_async

P = ParamSpec("P")
T = TypeVar("T")


def _method(
    operation: Callable[Concatenate[Api, P], Steps[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    """Make a method of an operation, with its parameters and docstring."""

    @functools.wraps(operation)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await run_async(operation(self._api, *args, **kwargs), self._perform)

    return method


def _listing(
    operation: Callable[Concatenate[Api, P], Pages[T]],
) -> Callable[Concatenate["AsyncClient", P], AsyncIterator[T]]:
    """Make a method that goes through a list, with the operation's parameters and docstring."""

    @functools.wraps(operation)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        pages = operation(self._api, *args, **kwargs)
        while pages.has_more:
            for item in await run_async(pages.fetch(), self._perform):
                yield item

    return method


def _query(
    operation: Callable[Concatenate[Api, P], Query],
) -> Callable[Concatenate["AsyncClient", P], AsyncResults]:
    """Make a method that gives a query's results, with the operation's parameters and docstring."""

    @functools.wraps(operation)
    def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> AsyncResults:
        return AsyncResults(operation(self._api, *args, **kwargs), self._perform)

    return method


class AsyncClient(BaseClient[AsyncStream, AsyncPublisher]):
    """`Client` for asyncio, with the same parameters and methods. Tasks may share it.

    `token` may also be a coroutine function. A plain function is called in a thread.
    """

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    publish = _method(Api.publish)
    delete_id_window = _method(Api.delete_id_window)
    put_index = _method(Api.put_index)
    get_index = _method(Api.get_index)
    delete_index = _method(Api.delete_index)
    put_webhook = _method(Api.put_webhook)
    get_webhook = _method(Api.get_webhook)
    delete_webhook = _method(Api.delete_webhook)
    create_subscription = _method(Api.create_subscription)
    create_subscriptions = _method(Api.create_subscriptions)
    put_subscription = _method(Api.put_subscription)
    get_subscription = _method(Api.get_subscription)
    delete_subscription = _method(Api.delete_subscription)
    delete_consumer = _method(Api.delete_consumer)
    create_policy = _method(Api.create_policy)
    put_policy = _method(Api.put_policy)
    get_policy = _method(Api.get_policy)
    delete_policy = _method(Api.delete_policy)
    put_partner = _method(Api.put_partner)
    get_partner = _method(Api.get_partner)
    delete_partner = _method(Api.delete_partner)
    add_to_partner = _method(Api.add_to_partner)
    remove_from_partner = _method(Api.remove_from_partner)
    suspend_partner = _method(Api.suspend_partner)
    resume_partner = _method(Api.resume_partner)
    erase = _method(Api.erase)
    audit_access = _method(Api.audit_access)
    invite = _method(Api.invite)
    request_certificate = _method(Api.request_certificate)
    revoke_credential = _method(Api.revoke_credential)
    block = _method(Api.block)
    unblock = _method(Api.unblock)
    explain = _method(Api.explain)
    whoami = _method(Api.whoami)
    wait_until_ready = _method(Api.wait_until_ready)
    cluster = _method(Api.cluster)
    add_matcher = _method(Api.add_matcher)
    drain_matcher = _method(Api.drain_matcher)
    remove_matcher = _method(Api.remove_matcher)
    block_org = _method(Api.block_org)
    unblock_org = _method(Api.unblock_org)
    usage = _method(Api.usage)
    rewind_time = _method(Api.rewind_time)
    raise_level = _method(Api.raise_level)
    attestation = _method(Api.attestation)
    list_subscriptions = _listing(Api.list_subscriptions)
    list_consumers = _listing(Api.list_consumers)
    list_policies = _listing(Api.list_policies)
    list_partners = _listing(Api.list_partners)
    list_indexes = _listing(Api.list_indexes)
    list_webhooks = _listing(Api.list_webhooks)
    list_grants = _listing(Api.list_grants)
    list_credentials = _listing(Api.list_credentials)
    list_blocks = _listing(Api.list_blocks)
    list_org_blocks = _listing(Api.list_org_blocks)
    list_org_usage = _listing(Api.list_org_usage)
    list_id_windows = _listing(Api.list_id_windows)
    audit = _listing(Api.audit)
    search = _query(Api.search)
    latest = _query(Api.latest)

    def _open(self) -> None:
        self._http = httpx.AsyncClient(**self._network.http_options())

    def _publisher(
        self, outbox: Outbox, target: str, encode: Callable[[object], bytes]
    ) -> AsyncPublisher:
        return AsyncPublisher(
            outbox,
            lambda batch: run_async(self._api.send_batch(batch, target), self._perform),
            encode,
        )

    def _stream(self, feed: Feed) -> AsyncStream:
        return AsyncStream(feed, self._network, self._do_io)

    async def _perform(self, step: Step) -> object:
        return await self._network.authorized_async(step, self._do_io)

    async def _do_io(self, step: Step) -> object:
        match step:
            case Request(method, target, body, headers, work_s):
                if self._network.must_attest and (
                    failure := await asyncio.to_thread(self._network.attest)
                ):
                    return failure
                timeout_s = self._network.timeout_s + work_s
                try:
                    response = await self._http.request(
                        method, target, content=body, headers=headers, timeout=timeout_s
                    )
                except _network.HTTP_ERRORS as error:
                    return self._network.http_failure(error)
                return _network.http_answer(response)
            case Sleep(duration_s):
                await asyncio.sleep(duration_s)
        return None
