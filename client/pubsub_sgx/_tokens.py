"""Checks bearer tokens, and calls the user's token function when `_core.renewal` asks for one."""

import asyncio
import inspect
import re
import threading
import time
from collections.abc import Awaitable, Callable

from pubsub_sgx._core.renewal import Renewal
from pubsub_sgx._core.steps import Connect, FetchToken, Request, Step, run, run_async
from pubsub_sgx._errors import InputError

TokenFunction = Callable[[], str | Awaitable[str]]

_BEARER_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]+")


def bearer(token: object) -> str:
    """The value of the Authorization header."""
    if not isinstance(token, str):
        raise InputError(f"a token is a string, not {type(token).__name__}")
    if not _BEARER_TOKEN.fullmatch(token := token.strip()):
        raise InputError("the token is empty, or holds characters that no bearer token has")
    return f"Bearer {token}"


class TokenSource:
    """Sends steps with the function's latest token.

    All of a client's threads or tasks meet an expiry at about the same time. The first calls the
    function, and the others wait for its token.
    """

    def __init__(self, function: TokenFunction, retry_for_s: float) -> None:
        self._function = function
        self._renewal = Renewal(retry_for_s, time.monotonic)
        # Reentrant, since a signal handler may use the client in the thread that holds the lock.
        self._thread_lock = threading.RLock()
        self._task_lock = asyncio.Lock()

    def send(self, step: Request | Connect, perform: Callable[[Step], object]) -> object:
        def fetch_or_perform(each: Step) -> object:
            return self._fetch(each) if isinstance(each, FetchToken) else perform(each)

        return run(self._renewal.send(step), fetch_or_perform)

    async def send_async(
        self, step: Request | Connect, perform: Callable[[Step], Awaitable[object]]
    ) -> object:
        def fetch_or_perform(each: Step) -> Awaitable[object]:
            return self._fetch_async(each) if isinstance(each, FetchToken) else perform(each)

        return await run_async(self._renewal.send(step), fetch_or_perform)

    def _fetch(self, step: FetchToken) -> InputError | None:
        with self._thread_lock:
            if self._renewal.authorization == step.replacing:
                try:
                    self._renewal.authorization = bearer(self._call())
                except Exception as error:
                    return _failed(error)
        return None

    async def _fetch_async(self, step: FetchToken) -> InputError | None:
        async with self._task_lock:
            if self._renewal.authorization == step.replacing:
                try:
                    self._renewal.authorization = bearer(await self._call_async())
                except Exception as error:
                    return _failed(error)
        return None

    def _call(self) -> object:
        if inspect.iscoroutine(result := self._function()):
            result.close()
            raise InputError("only AsyncClient can take a coroutine function as its token")
        return result

    async def _call_async(self) -> object:
        if inspect.iscoroutinefunction(self._function):
            return await self._function()
        # A plain function may wait for an issuer. A lambda may also just return a coroutine.
        result = await asyncio.to_thread(self._function)
        return await result if inspect.isawaitable(result) else result


def _failed(cause: Exception) -> InputError:
    if isinstance(cause, InputError):
        return cause
    # This message is logged, so it leaves out the cause's, which may quote a secret.
    error = InputError(f"the token function raised {type(cause).__name__}")
    error.__cause__ = cause
    return error
