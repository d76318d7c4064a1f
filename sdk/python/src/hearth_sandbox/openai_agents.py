"""A sandbox client for the OpenAI Agents SDK. It needs the extra `openai-agents`."""

import asyncio
import io
import shlex
import uuid
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from agents.sandbox import errors
from agents.sandbox.manifest import Manifest
from agents.sandbox.session import BaseSandboxSession, SandboxSession, SandboxSessionState, pty_types
from agents.sandbox.session.pty_output import collect_pty_output
from agents.sandbox.session.runtime_helpers import RESOLVE_WORKSPACE_PATH_HELPER
from agents.sandbox.session.sandbox_client import BaseSandboxClient, BaseSandboxClientOptions
from agents.sandbox.session.tar_workspace import shell_tar_exclude_args
from agents.sandbox.snapshot import resolve_snapshot
from agents.sandbox.types import ExecResult, User
from agents.sandbox.util.tar_utils import validate_tar_bytes
from pydantic import ConfigDict

from . import APIError, AsyncClient, AsyncCommand, AsyncSandbox, HearthError, NotFoundError, Result, _as_user
from ._lease import with_lifetime

MAX_FILE_BYTES = 1 << 30
# The output of a command that nobody reads is kept up to this many pieces, each of at most 1 MiB.
MAX_UNREAD_PIECES = 4096
CANNOT_START = 127


class HearthSandboxClientOptions(BaseSandboxClientOptions):
    """Takes the fields of a create, such as image, memory_mib and network."""

    model_config = ConfigDict(extra="allow")
    type: Literal["hearth"] = "hearth"


class HearthSandboxSessionState(SandboxSessionState):
    type: Literal["hearth"] = "hearth"
    sandbox_id: str
    request: dict[str, Any]


class _Process:
    """A command whose output waits until the model asks for it."""

    def __init__(self, command: AsyncCommand) -> None:
        self.command = command
        self.unread: deque[bytes] = deque(maxlen=MAX_UNREAD_PIECES)
        self.arrived = asyncio.Event()
        self.reading = asyncio.create_task(self._read())
        self.reading.add_done_callback(lambda _: self.arrived.set())

    async def _read(self) -> None:
        async for output in self.command:
            self.unread.append(output.data)
            self.arrived.set()


def _name(user: str | User | None) -> str:
    return str(getattr(user, "name", user) or "")


class HearthSandboxSession(BaseSandboxSession):
    state: HearthSandboxSessionState

    def __init__(self, state: HearthSandboxSessionState, sandbox: AsyncSandbox, *, reattached: bool) -> None:
        self.state = state
        self.sandbox = sandbox
        self._processes: dict[int, _Process] = {}
        self._set_start_state_preserved(reattached)

    async def _prepare_backend_workspace(self) -> None:
        if not await self.sandbox.files.exists(self.state.manifest.root):
            await self.sandbox.files.mkdir(self.state.manifest.root)

    async def _shutdown_backend(self) -> None:
        await self.sandbox.delete()

    async def running(self) -> bool:
        try:
            return await self.sandbox.files.exists("/")
        except APIError:
            return False

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Any:
        return await self._validate_remote_path_access(path, for_write=for_write)

    def _runtime_helpers(self) -> tuple[Any, ...]:
        return (RESOLVE_WORKSPACE_PATH_HELPER,)

    async def _run(self, argv: list[str], **options: Any) -> Result:
        try:
            result = await self.sandbox.run(argv, cwd=self.state.manifest.root, **options)
        except HearthError as error:
            raise errors.ExecTransportError(command=argv, cause=error, message=str(error)) from error
        if result.timed_out:
            raise errors.ExecTimeoutError(command=argv, timeout_s=options["timeout_seconds"])
        return result

    async def exec(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
    ) -> ExecResult:
        """Hearth runs a command as any user, so the image needs no sudo."""
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        try:
            result = await self._run(argv, timeout_seconds=timeout or 0, user=_name(user))
        except errors.ExecTransportError as error:
            if not _as_user.never_started(error.__cause__):
                raise
            return ExecResult(stdout=b"", stderr=str(error).encode(), exit_code=CANNOT_START)
        return ExecResult(stdout=result.stdout_bytes, stderr=result.stderr_bytes, exit_code=result.exit_code)

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        return await self.exec(*command, timeout=timeout, shell=False)

    async def _output_of(self, argv: list[str], path: Path, user: str) -> io.IOBase:
        result = await self._run(argv, user=user, env=_as_user.ENV, max_output=MAX_FILE_BYTES)
        try:
            _as_user.check(result, str(path))
        except FileNotFoundError as error:
            raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
        except OSError as error:
            raise errors.WorkspaceArchiveReadError(path=path, cause=error) from error
        if result.truncated:
            raise errors.WorkspaceArchiveReadError(path=path, context={"reason": "it is larger than 1 GiB"})
        return io.BytesIO(result.stdout_bytes)

    async def _feed(self, argv: list[str], path: Path, content: Any, user: str) -> None:
        result = await self._run(argv, stdin=content, user=user, env=_as_user.ENV)
        if result.exit_code != 0:
            raise errors.WorkspaceArchiveWriteError(path=path, context={"stderr": result.stderr})

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        inside = await self._validate_path_access(path)
        return await self._output_of(_as_user.read_command(inside.as_posix(), MAX_FILE_BYTES), path, _name(user))

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        inside = await self._validate_path_access(path, for_write=True)
        await self._feed(_as_user.write_command(inside.as_posix()), path, data.read(), _name(user))

    async def persist_workspace(self) -> io.IOBase:
        excludes = shlex.split(" ".join(shell_tar_exclude_args(self._persist_workspace_skip_relpaths())))
        return await self._output_of(["tar", *excludes, "-cf", "-", "."], self._workspace_root_path(), "root")

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        archive = data.read()
        validate_tar_bytes(archive)
        await self._feed(["tar", "-xf", "-"], self._workspace_root_path(), archive, "root")

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> pty_types.PtyExecUpdate:
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        terminal: Any = {"terminal": {"cols": 80, "rows": 24}, "open_stdin": True} if tty else {}
        started = await self.sandbox.start(
            argv, cwd=self.state.manifest.root, user=_name(user), timeout_seconds=timeout or 0, **terminal
        )
        number = pty_types.allocate_pty_process_id(set(self._processes))
        self._processes[number] = _Process(started)
        wait_ms = pty_types.clamp_pty_yield_time_ms(10_000 if yield_time_s is None else int(yield_time_s * 1000))
        return await self._collect(number, wait_ms, max_output_tokens)

    async def pty_write_stdin(
        self, *, session_id: int, chars: str, yield_time_s: float | None = None, max_output_tokens: int | None = None
    ) -> pty_types.PtyExecUpdate:
        process = self._resolve_pty_session_entry(pty_processes=self._processes, session_id=session_id)
        if chars and not process.reading.done():
            await process.command.write(chars)
        asked_ms = int((yield_time_s or 0) * 1000)
        wait_ms = pty_types.resolve_pty_write_yield_time_ms(yield_time_ms=asked_ms, input_empty=not chars)
        return await self._collect(session_id, wait_ms, max_output_tokens)

    async def _collect(self, number: int, wait_ms: int, max_tokens: int | None) -> pty_types.PtyExecUpdate:
        process = self._processes[number]
        output, tokens, ended = await collect_pty_output(
            output_chunks=process.unread,
            output_lock=asyncio.Lock(),
            output_notify=process.arrived,
            is_done=process.reading.done,
            yield_time_ms=wait_ms,
            max_output_tokens=max_tokens,
        )
        if not ended:
            return pty_types.PtyExecUpdate(number, output, None, tokens)
        await self._processes.pop(number).reading  # it raises what has cut the output
        return pty_types.PtyExecUpdate(None, output, process.command.exit and process.command.exit.exit_code, tokens)

    async def pty_terminate_all(self) -> None:
        while self._processes:
            _, process = self._processes.popitem()
            process.reading.cancel()
            with suppress(NotFoundError):
                await process.command.kill()


class HearthSandboxClient(BaseSandboxClient[HearthSandboxClientOptions | None]):
    backend_id = "hearth"
    supports_default_options = True

    def __init__(self, client: AsyncClient | None = None) -> None:
        self._client = client

    async def _new_sandbox(self, request: dict[str, Any], manifest: Manifest) -> AsyncSandbox:
        env = {**request.get("env", {}), **await manifest.environment.resolve()}
        return await AsyncSandbox.create(client=self._client, **with_lifetime(request | {"env": env}))

    async def create(
        self,
        *,
        snapshot: Any = None,
        manifest: Manifest | None = None,
        options: HearthSandboxClientOptions | None = None,
    ) -> SandboxSession:
        manifest = self._validate_manifest_for_create(manifest or Manifest())
        request = options.model_extra if options else {}
        sandbox = await self._new_sandbox(request, manifest)
        session_id = uuid.uuid4()
        state = HearthSandboxSessionState(
            session_id=session_id,
            snapshot=resolve_snapshot(snapshot, str(session_id)),
            manifest=manifest,
            sandbox_id=sandbox.id,
            request=request,
        )
        return self._wrap_session(HearthSandboxSession(state, sandbox, reattached=False))

    async def resume(self, state: HearthSandboxSessionState) -> SandboxSession:
        """Goes on in the same sandbox, or else in a new one that gets the workspace from the state's snapshot."""
        state.assert_path_grants_rebound()
        try:
            sandbox = await AsyncSandbox.get(state.sandbox_id, client=self._client)
            await sandbox.resume()
        except APIError as error:
            if error.code not in ("sandbox_not_found", "sandbox_not_running"):
                raise
            sandbox = await self._new_sandbox(state.request, state.manifest)
        reattached = sandbox.id == state.sandbox_id
        state.sandbox_id = sandbox.id
        state.workspace_root_ready &= reattached
        return self._wrap_session(HearthSandboxSession(state, sandbox, reattached=reattached))

    async def delete(self, session: SandboxSession) -> SandboxSession:
        await session.shutdown()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, HearthSandboxSessionState)
