"""What the asynchronous half does differently: HTTP through aiohttp, and tasks."""

from __future__ import annotations

import asyncio
import io
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import IO, TYPE_CHECKING, Any, TypeAlias, TypeVar

from .._config import CONNECT_TIMEOUT, Config, parse_head
from .._decode import refusal
from .._request import CHUNK_SIZE, Request
from .._undo import UNDO_WAIT
from ..errors import TransportError

# aiohttp is slow to import, so a program that is not asynchronous never does.
if TYPE_CHECKING:
    import aiohttp

T = TypeVar("T")
AsyncOutcome: TypeAlias = Awaitable[T]
AsyncStream: TypeAlias = AsyncGenerator[T, None]
AsyncSocket: TypeAlias = tuple[asyncio.StreamReader, asyncio.StreamWriter]

sleep = asyncio.sleep
off_loop = asyncio.to_thread

# A loop keeps only weak references to its tasks.
_undoing: set[asyncio.Task[None]] = set()


async def shielded(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Runs work to its end, even if the caller is cancelled."""
    await asyncio.shield(work())


async def undoable(
    work: Callable[[], Coroutine[Any, Any, T]],
    undo: Callable[[Callable[[], AsyncOutcome[T]]], Coroutine[Any, Any, None]],
) -> T:
    """Runs work to its end. If the caller is cancelled, undo gets a function that waits for the work's result."""
    working = asyncio.create_task(work())
    try:
        return await asyncio.shield(working)
    except asyncio.CancelledError:
        task = asyncio.create_task(undo(lambda: working))
        _undoing.add(task)
        task.add_done_callback(_undoing.discard)
        await asyncio.wait([task], timeout=UNDO_WAIT)
        raise


@asynccontextmanager
async def meanwhile(work: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
    """Runs work beside the block."""
    task = asyncio.create_task(work())
    try:
        yield
    finally:
        task.cancel()


@contextmanager
def _translated() -> Iterator[None]:
    import aiohttp

    try:
        yield
    except (aiohttp.ClientError, OSError, asyncio.IncompleteReadError) as error:
        unsent = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
        if isinstance(error, aiohttp.ClientHttpProxyError):  # its text has the proxy's password
            raise TransportError(f"the proxy answered {error.status}", sent=False) from None
        raise TransportError(f"the connection to Hearth failed: {error}", sent=not unsent) from error


async def _read_in_chunks(source: IO[bytes] | Iterator[bytes]) -> AsyncIterator[bytes]:
    """aiohttp would close a file that it was given."""
    chunks = iter(lambda: source.read(CHUNK_SIZE), b"") if hasattr(source, "read") else filter(None, source)
    while chunk := await asyncio.to_thread(next, chunks, b""):
        yield chunk


def _payload(body: bytes | IO[bytes] | Iterator[bytes] | None) -> object:
    """aiohttp would write large bytes in one piece, and hold up the loop."""
    if isinstance(body, bytes):
        return io.BytesIO(body) if len(body) > CHUNK_SIZE else body
    return None if body is None else _read_in_chunks(body)


class AsyncReply:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self._response = response

    async def read(self) -> bytes:
        with _translated():
            return await self._response.read()

    async def read_some(self) -> bytes:
        with _translated():
            return await self._response.content.readany()

    def close(self) -> None:
        """A reply that was read to its end has given its connection back already."""
        self._response.close()


class AsyncHTTP:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._proxy = config.proxy.geturl() if config.proxy else None
        self._sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, AsyncStream[None]]] = {}

    async def _session(self) -> aiohttp.ClientSession:
        import aiohttp

        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=60, ssl=self._config.tls or True)
            session = aiohttp.ClientSession(
                connector=connector,
                headers=self._config.headers,
                cookie_jar=aiohttp.DummyCookieJar(),
                read_bufsize=CHUNK_SIZE // 2,
            )
            keeper = self._keep(loop, session)
            self._sessions[loop] = session, keeper
            await anext(keeper)
        return self._sessions[loop][0]

    async def _keep(self, loop: asyncio.AbstractEventLoop, session: aiohttp.ClientSession) -> AsyncStream[None]:
        """A loop closes its generators as it ends, so this closes a session that nobody else has."""
        try:
            yield
        finally:
            del self._sessions[loop]
            await session.close()

    async def open(self, request: Request, timeout: float | None) -> AsyncReply:
        import aiohttp

        session = await self._session()
        with _translated():
            response = await session.request(
                request.method,
                self._config.url + request.target,
                data=_payload(request.body),
                headers=request.headers,
                proxy=self._proxy,
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT, sock_read=timeout),
                allow_redirects=False,
            )
        return AsyncReply(response)

    async def upgrade(self, request: Request) -> AsyncSocket:
        config = self._config
        with _translated():
            connection = await asyncio.to_thread(config.open_socket)
            name = config.host if config.tls else None
            reader, writer = await asyncio.open_connection(sock=connection, ssl=config.tls, server_hostname=name)
            try:
                writer.write(config.upgrade_request(request))
                status, headers = parse_head(await reader.readuntil(b"\r\n\r\n"))
                if status != 101:
                    raise refusal(status, headers, await reader.readexactly(int(headers.get("Content-Length", 0))))
            except BaseException:
                writer.close()
                raise
        return reader, writer

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        if loop in self._sessions:
            await self._sessions[loop][1].aclose()
