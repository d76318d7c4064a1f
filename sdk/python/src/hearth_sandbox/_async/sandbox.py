"""A sandbox."""

import builtins
import functools
import os
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from typing import Self, TypedDict, TypeVar, Unpack, cast

from .. import types
from .._decode import ACCEPT_BINARY
from .._output import MAX_OUTPUT, OnText, Result
from .._request import Content
from ..errors import APIError, CommandError, ConflictError, HearthError, NotFoundError
from .backend import AsyncOutcome, AsyncSocket, AsyncStream, meanwhile, shielded
from .client import AsyncClient, default_client
from .command import AsyncCommand
from .files import AsyncFiles

# Longer input does not travel in the command's JSON, where an escape can make one character six bytes.
MAX_INLINE_STDIN = 64 << 10
LOGIN_SHELL = ("/bin/sh", "-c", "[ -x /bin/bash ] && exec /bin/bash -l; exec /bin/sh -l")
BATCH_KEY = "hearth.batch"

T = TypeVar("T")


class CommandOptions(TypedDict, total=False):
    env: dict[str, str]
    cwd: str
    user: str
    timeout_seconds: float
    """Kills the whole process tree. Default: none."""
    terminal: types.Terminal


def _command_request(command: str | Sequence[str], options: CommandOptions) -> types.CommandRequest:
    what: dict[str, object] = {"shell": command} if isinstance(command, str) else {"argv": list(command)}
    return cast(types.CommandRequest, {**what, **options})


class AsyncSandbox:
    """Used as a context manager, it is deleted when the block ends. Otherwise its timeout ends it."""

    def __init__(self, info: types.Sandbox, client: AsyncClient) -> None:
        self.id = info.id
        self.info = info
        """As of the last call that returned it."""
        self.client = client
        self.files = AsyncFiles(client, info.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    @classmethod
    async def create(
        cls,
        *,
        client: AsyncClient | None = None,
        idempotency_key: str | None = None,
        **request: Unpack[types.CreateRequest],
    ) -> Self:
        """Returns a running sandbox. It waits for an image's pull, unless pull_wait_seconds is given."""
        client = client or default_client()
        create = functools.partial(client.create_sandbox, idempotency_key=idempotency_key, **request)
        return cls(await _after_pull(client, request, create), client)

    @classmethod
    async def batch(
        cls,
        count: int,
        *,
        client: AsyncClient | None = None,
        idempotency_key: str | None = None,
        **request: Unpack[types.CreateRequest],
    ) -> "AsyncBatch":
        """Returns count running sandboxes that are alike, or leaves none."""
        client = client or default_client()
        mark = {BATCH_KEY: idempotency_key or os.urandom(16).hex()}
        request["metadata"] = {**request.get("metadata", {}), **mark}
        create = functools.partial(
            client.create_sandboxes, idempotency_key=idempotency_key, count=count, sandbox=request
        )
        created = await _after_pull(client, request, create)
        return AsyncBatch([cls(info, client) for info in created.sandboxes], client, mark)

    @classmethod
    async def get(cls, id: str, *, client: AsyncClient | None = None) -> Self:
        client = client or default_client()
        return cls(await client.get_sandbox(id), client)

    @classmethod
    async def list(
        cls,
        *,
        state: str | None = None,
        template: str | None = None,
        metadata: dict[str, str] | None = None,
        client: AsyncClient | None = None,
    ) -> AsyncStream[Self]:
        """Yields the sandboxes that match, newest first, from every page."""
        client = client or default_client()
        cursor = None
        while cursor != "":
            page = await client.list_sandboxes(state=state, template=template, metadata=metadata, cursor=cursor)
            for info in page.sandboxes:
                yield cls(info, client)
            cursor = page.next

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await shielded(self.delete)

    async def run(
        self,
        command: str | Sequence[str],
        *,
        stdin: Content | None = None,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
        check: bool = False,
        max_output: int = MAX_OUTPUT,
        **options: Unpack[CommandOptions],
    ) -> Result:
        """Runs a shell line or a list of arguments to its end. If the caller is interrupted, the command is killed."""
        request = _command_request(command, options)
        if isinstance(stdin, str) and len(stdin) <= MAX_INLINE_STDIN:
            request["stdin"] = stdin
            stdin = None
        request["open_stdin"] = stdin is not None
        async with aclosing(self.client.run_command_events(self.id, accept=ACCEPT_BINARY, **request)) as events:
            start = await anext(events)
            process = AsyncCommand(self.client, self.id, start.data["id"], start.data["pid"], events)
            try:
                result = await _finish(process, stdin, on_stdout, on_stderr, max_output)
            except BaseException:
                await shielded(lambda: _abandon(process))
                raise
        if check and result.exit_code != 0:
            raise CommandError(result)
        return result

    async def start(
        self, command: str | Sequence[str], *, open_stdin: bool = False, **options: Unpack[CommandOptions]
    ) -> AsyncCommand:
        """Starts a command, which runs whether or not its output is read. The last 16 MiB of that are kept."""
        request = _command_request(command, options)
        request["background"] = True
        request["open_stdin"] = open_stdin
        started = await self.client.run_command(self.id, **request)
        return AsyncCommand(self.client, self.id, started.id, started.pid)

    async def terminal(self, cols: int = 80, rows: int = 24, **options: Unpack[CommandOptions]) -> AsyncCommand:
        """Starts a login shell on a terminal."""
        options["terminal"] = {"cols": cols, "rows": rows}
        return await self.start(LOGIN_SHELL, open_stdin=True, **options)

    def attach(self, command_id: str) -> AsyncCommand:
        """Returns a command that was started earlier, by any client."""
        return AsyncCommand(self.client, self.id, command_id)

    async def dial(self, port: int) -> AsyncSocket:
        """Connects to a TCP server in the sandbox, even one that is bound to its loopback."""
        return await self.client.dial_port(self.id, port)

    async def preview(self, port: int, *, expires_seconds: int | None = None) -> types.Preview:
        """Returns a link that opens one port in a browser, by default for an hour."""
        return await self.client.create_preview(self.id, port=port, expires_seconds=expires_seconds)

    async def browser(self, *, expires_seconds: int | None = None) -> types.Browser:
        """Returns the address of the sandbox's Chromium, for Playwright's connect_over_cdp."""
        return await self.client.open_browser(self.id, expires_seconds=expires_seconds)

    async def screenshot(self) -> bytes:
        """Returns a PNG of a desktop's screen."""
        return b"".join([chunk async for chunk in self.client.get_screen(self.id)])

    async def act(self, *actions: types.ScreenAction) -> None:
        """Uses a desktop's mouse and keyboard."""
        await self.client.use_screen(self.id, actions=builtins.list(actions))

    async def refresh(self) -> types.Sandbox:
        self.info = await self.client.get_sandbox(self.id)
        return self.info

    async def update(self, **request: Unpack[types.UpdateRequest]) -> None:
        self.info = await self.client.update_sandbox(self.id, **request)

    async def set_network(self, **policy: Unpack[types.Network]) -> None:
        await self.client.set_network(self.id, **policy)

    async def pause(self) -> None:
        self.info = await self.client.pause_sandbox(self.id)

    async def suspend(self, **request: Unpack[types.SuspendRequest]) -> None:
        self.info = await self.client.suspend_sandbox(self.id, **request)

    async def resume(self, **request: Unpack[types.ResumeRequest]) -> None:
        self.info = await self.client.resume_sandbox(self.id, **request)

    async def snapshot(self, **request: Unpack[types.SnapshotRequest]) -> types.Snapshot:
        """Saves the sandbox and lets it go on. The snapshot's id works as a template."""
        return await self.client.create_snapshot(self.id, **request)

    async def rollback(self, snapshot: types.Snapshot | str) -> None:
        name = snapshot if isinstance(snapshot, str) else snapshot.id
        self.info = await self.client.roll_back_sandbox(self.id, snapshot=name)

    async def fork(self, **request: Unpack[types.ForkRequest]) -> builtins.list[Self]:
        """Returns copies of the sandbox, memory and all."""
        copies = await self.client.fork_sandbox(self.id, **request)
        return [type(self)(info, self.client) for info in copies.sandboxes]

    async def delete(self) -> None:
        """Ends the sandbox in any state. One that is gone already is no error."""
        try:
            await self.client.delete_sandbox(self.id)
        except NotFoundError as error:
            if error.code != "sandbox_not_found":  # such as a proxy's own 404
                raise


class AsyncBatch(list[AsyncSandbox]):
    """Sandboxes that were created together. Used as a context manager, it deletes them when the block ends."""

    def __init__(self, sandboxes: list[AsyncSandbox], client: AsyncClient, mark: dict[str, str]) -> None:
        super().__init__(sandboxes)
        self._client = client
        self._mark = mark

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await shielded(self.delete)

    async def delete(self) -> None:
        """Ends, in one request, every sandbox that has the batch's mark in its metadata."""
        await self._client.delete_sandboxes(metadata=self._mark)


async def _after_pull(client: AsyncClient, request: types.CreateRequest, create: Callable[[], AsyncOutcome[T]]) -> T:
    try:
        return await create()
    except APIError as error:
        if error.code != "image_pulling" or "pull_wait_seconds" in request:
            raise
        await client.wait_for_build(error.build)
    return await create()


async def _abandon(process: AsyncCommand) -> None:
    with suppress(HearthError):  # the caller is about to get the first error
        await process.kill()


async def _finish(
    process: AsyncCommand, stdin: Content | None, on_stdout: OnText | None, on_stderr: OnText | None, max_output: int
) -> Result:
    """Sends the input while it reads the output, since a command may wait on either."""
    if stdin is None:
        return await process.wait(on_stdout=on_stdout, on_stderr=on_stderr, max_output=max_output)
    failures: list[Exception] = []

    async def feed() -> None:
        try:
            await process.write(stdin, close=True)
        except Exception as error:
            if not (isinstance(error, ConflictError) and error.code == "conflict"):  # it may stop reading early
                failures.append(error)
                await _abandon(process)

    async with meanwhile(feed):
        result = await process.wait(on_stdout=on_stdout, on_stderr=on_stderr, max_output=max_output)
    if failures and result.exit_code == 137:  # it was still waiting when it was killed
        raise failures[0]
    return result
