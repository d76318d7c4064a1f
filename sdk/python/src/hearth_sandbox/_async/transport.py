"""Sends requests, and sends them again where that is safe."""

import functools
import itertools
import json
from collections.abc import Callable
from contextlib import aclosing, closing, suppress
from typing import Any

from .._config import EVENTS_TIMEOUT, Config
from .._decode import EventParser, ServerEvent, refusal
from .._request import Request, delay, is_transient
from .._undo import Undo, undo_for
from ..errors import APIError, HearthError, TransportError
from .backend import AsyncHTTP, AsyncOutcome, AsyncReply, AsyncSocket, AsyncStream, sleep, undoable

MAX_REATTACHES = 8


class AsyncTransport:
    def __init__(self, config: Config, timeout: float | None, retries: int) -> None:
        self._http = AsyncHTTP(config)
        self._timeout = timeout
        self._retries = retries

    async def _attempt(self, request: Request, timeout: float | None) -> AsyncReply:
        reply = await self._http.open(request, timeout)
        if reply.status < 300:
            return reply
        with closing(reply):
            raise refusal(reply.status, reply.headers, await reply.read())

    async def _pause_or_raise(self, request: Request, error: HearthError, failures: int) -> None:
        if failures >= self._retries or not request.may_repeat(error):
            raise error
        await sleep(delay(error, failures))
        # Only another attempt can tell what a request with a lost reply has begun.
        if request.is_cancelled and not (isinstance(error, TransportError) and error.sent):
            raise error

    async def call(self, request: Request) -> Any:
        undo = undo_for(request)
        if undo is None:
            return await self._call(request)
        return await undoable(functools.partial(self._call, request), functools.partial(self._undo, request, undo))

    async def _undo(self, request: Request, undo: Undo, reply: Callable[[], AsyncOutcome[Any]]) -> None:
        request.is_cancelled = True
        try:
            steps = undo(await reply())
        except HearthError:  # the caller is getting its cancellation, and has no use for this
            return
        for step in steps:
            with suppress(HearthError):
                await self._call(step)

    async def _call(self, request: Request) -> Any:
        for failures in itertools.count():
            try:
                with closing(await self._attempt(request, self._timeout)) as reply:
                    body = await reply.read()
                break
            except HearthError as error:
                await self._pause_or_raise(request, error, failures)
        return json.loads(body) if body else None

    async def _stream(self, request: Request, timeout: float | None) -> AsyncStream[bytes]:
        for failures in itertools.count():
            try:
                reply = await self._attempt(request, timeout)
                break
            except HearthError as error:
                await self._pause_or_raise(request, error, failures)
        with closing(reply):
            while chunk := await reply.read_some():
                yield chunk

    def chunks(self, request: Request) -> AsyncStream[bytes]:
        return self._stream(request, self._timeout)

    def events(self, request: Request) -> AsyncStream[ServerEvent]:
        request.headers.setdefault("Accept", "text/event-stream")
        undo = undo_for(request)
        return self._undoable_events(request, undo) if undo else self._events(request)

    async def _undoable_events(self, request: Request, undo: Undo) -> AsyncStream[ServerEvent]:
        """The first event says what the request has begun."""
        events = self._events(request)

        async def read_first() -> ServerEvent:
            async for event in events:
                return event
            raise TransportError("the stream ended early")

        async def close_and_undo(first: Callable[[], AsyncOutcome[ServerEvent]]) -> None:
            async def reply() -> Any:
                async with aclosing(events):
                    event = await first()
                return event.data

            await self._undo(request, undo, reply)

        first = await undoable(read_first, close_and_undo)
        async with aclosing(events):
            yield first
            async for event in events:
                yield event

    async def _events(self, request: Request) -> AsyncStream[ServerEvent]:
        parser = EventParser()
        # A new command's first event may have to wait for its sandbox to resume.
        timeout = EVENTS_TIMEOUT if request.method == "GET" else self._timeout
        async with aclosing(self._stream(request, timeout)) as chunks:
            async for chunk in chunks:
                for event in parser.feed(chunk):
                    yield event

    async def upgrade(self, request: Request) -> AsyncSocket:
        return await self._http.upgrade(request)

    async def close(self) -> None:
        await self._http.close()


async def resumed(attach: Callable[[], AsyncStream[ServerEvent]], last: str | None) -> AsyncStream[ServerEvent]:
    """Yields events up to the one named last. After a cut it calls attach again, which must know where to go on."""
    failures = 0
    while True:
        ended = False
        try:
            async with aclosing(attach()) as events:
                async for event in events:
                    failures = 0
                    ended = event.name == last
                    yield event
            raise TransportError("the stream ended early")
        except HearthError as error:
            if ended:
                return
            # The server carries a stream across a snapshot itself, so "interrupted" means a rollback.
            rolled_back = isinstance(error, APIError) and error.code == "interrupted"
            if failures >= MAX_REATTACHES or rolled_back or not is_transient(error):
                raise
            await sleep(delay(error, failures))
            failures += 1
