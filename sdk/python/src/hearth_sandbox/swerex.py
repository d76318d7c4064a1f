"""A deployment for SWE-ReX, which needs no server of its own in the sandbox. It needs the extra `swe-rex`."""

import asyncio
import codecs
import logging
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any, Unpack

from swerex import exceptions
from swerex.deployment.abstract import AbstractDeployment
from swerex.deployment.hooks.abstract import CombinedDeploymentHook, DeploymentHook
from swerex.runtime import abstract as rex

from . import AsyncCommand, AsyncSandbox, HearthError, NotFoundError, types
from ._lease import with_lifetime

MAX_UNREAD = 16 << 20
START_SECONDS = 30
ESCAPES = re.compile(r"\x1b[@-_][0-?]*[ -/]*[@-~]")


class _Shell:
    """A bash on a terminal. Its prompt has the number of the last command that it was sent, and the exit code."""

    def __init__(self, sandbox: AsyncSandbox, process: AsyncCommand) -> None:
        self._sandbox = sandbox
        self._process = process
        self._name = f"swerex-{os.urandom(8).hex()}"
        self._prompt = re.compile(rf"{self._name}:(\d+):(\d+);")
        self._sent = 0
        self._unread = ""
        self._arrived = asyncio.Event()
        self._reading = asyncio.create_task(self._read())
        self._reading.add_done_callback(lambda _: self._arrived.set())

    async def _read(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        with suppress(HearthError):  # the next command finds that the shell has ended
            async for output in self._process:
                self._unread = (self._unread + decoder.decode(output.data))[-MAX_UNREAD:]
                self._arrived.set()

    async def start(self, request: rex.CreateBashSessionRequest) -> str:
        sources = "".join(f"source {shlex.quote(path)}; " for path in request.startup_source)
        prompt = f"""PROMPT_COMMAND='printf "%s:%d:%d;" {self._name} "$_rex" $?; PS0= PS1= PS2='"""
        await self._process.write(f"{sources}_rex=0; {prompt}\n")
        output: str = (await self._expect([], max(request.startup_timeout, START_SECONDS))).output
        return output

    async def _expect(self, patterns: list[str], timeout: float | None) -> rex.BashObservation:
        """Takes the output up to one of the patterns, or up to the prompt that follows the last command."""
        async with asyncio.timeout(timeout):
            while True:
                self._arrived.clear()
                ends = [(found, each) for each in patterns if (found := re.search(each, self._unread))]
                ends += [(found, "") for found in self._prompt.finditer(self._unread) if int(found[1]) == self._sent]
                if ends:
                    break
                if self._reading.done():
                    raise exceptions.SessionNotInitializedError(f"the shell has ended: {self._unread[-2000:]}")
                await self._arrived.wait()
        end, pattern = min(ends, key=lambda each: each[0].start())
        output = self._prompt.sub("", self._unread[: end.start()])
        self._unread = self._unread[end.end() :]
        text = ESCAPES.sub("", output).replace("\r\n", "\n")
        return rex.BashObservation(output=text, exit_code=None if pattern else int(end[2]), expect_string=pattern)

    async def _send_script(self, command: str) -> None:
        """A terminal takes only short lines, so the command goes through a file."""
        script = f"/tmp/.{self._name}"
        checked = await self._sandbox.run(["bash", "-c", 'cat >"$0" && bash -n "$0"', script], stdin=command + "\n")
        if checked.exit_code != 0:
            details = {"bash_stdout": checked.stdout, "bash_stderr": checked.stderr}
            raise exceptions.BashIncorrectSyntaxError(f"{command!r} is not valid: {checked.stderr}", extra_info=details)
        self._sent += 1
        await self._process.write(f'_rex={self._sent}; eval "$(<{script})"\n')

    async def run(self, action: rex.BashAction) -> rex.BashObservation:
        is_input = action.is_interactive_command or action.is_interactive_quit
        if is_input:
            await self._process.write(action.command + "\n")
        else:
            await self._send_script(action.command)
        try:
            seen = await self._expect(action.expect, action.timeout)
        except TimeoutError as error:
            message = f"timeout after {action.timeout} seconds while running command {action.command!r}"
            raise exceptions.CommandTimeoutError(message) from error
        if is_input:
            seen.output = seen.output.lstrip().removeprefix(action.command).strip()
            seen.exit_code = 0
        elif action.check == "ignore":
            seen.exit_code = None
        elif action.check == "raise" and seen.exit_code:
            raise _failure(action, seen.exit_code, seen.output)
        return seen

    async def interrupt(self, action: rex.BashInterruptAction) -> rex.BashObservation:
        """What ignores Ctrl-C is stopped with Ctrl-Z, and then killed."""
        for _ in range(action.n_retry):
            await self._process.write("\x03")
            with suppress(TimeoutError):
                seen = await self._expect(action.expect, action.timeout)
                break
        else:
            await self._process.write("\x1a")
            seen = await self._expect([], START_SECONDS)
            await self.run(rex.BashAction(command="kill -9 %+; wait %+", check="ignore", timeout=START_SECONDS))
        seen.exit_code = 0
        return seen

    async def close(self) -> None:
        self._reading.cancel()
        with suppress(NotFoundError):
            await self._process.kill()


def _failure(action: rex.BashAction | rex.Command, code: int, output: str) -> Any:
    message = f"Command {action.command!r} failed with exit code {code}. Here is the output:\n{output!r}"
    return exceptions.NonZeroExitCodeError(f"{action.error_msg}: {message}" if action.error_msg else message)


class HearthRuntime(rex.AbstractRuntime):
    def __init__(self, sandbox: AsyncSandbox) -> None:
        self.sandbox = sandbox
        self._shells: dict[str, _Shell] = {}

    def _shell(self, name: str) -> _Shell:
        if name not in self._shells:
            raise exceptions.SessionDoesNotExistError(f"session {name!r} does not exist")
        return self._shells[name]

    async def is_alive(self, *, timeout: float | None = None) -> rex.IsAliveResponse:
        try:
            await asyncio.wait_for(self.sandbox.files.stat("/"), timeout)
        except (HearthError, TimeoutError) as error:
            return rex.IsAliveResponse(is_alive=False, message=repr(error))
        return rex.IsAliveResponse(is_alive=True)

    async def create_session(self, request: rex.CreateBashSessionRequest) -> rex.CreateBashSessionResponse:
        if request.session in self._shells:
            raise exceptions.SessionExistsError(f"session {request.session} already exists")
        process = await self.sandbox.start(
            "stty -echo; echo; exec bash --noediting", open_stdin=True, terminal={"cols": 80, "rows": 24}
        )
        async for _ in process:  # until then, input would be echoed
            break
        shell = self._shells[request.session] = _Shell(self.sandbox, process)
        return rex.CreateBashSessionResponse(output=await shell.start(request))

    async def run_in_session(self, action: rex.BashAction | rex.BashInterruptAction) -> rex.BashObservation:
        shell = self._shell(action.session)
        return await (shell.interrupt(action) if isinstance(action, rex.BashInterruptAction) else shell.run(action))

    async def close_session(self, request: rex.CloseBashSessionRequest) -> rex.CloseBashSessionResponse:
        await self._shell(request.session).close()
        del self._shells[request.session]
        return rex.CloseBashSessionResponse()

    async def execute(self, command: rex.Command) -> rex.CommandResponse:
        argv = [command.command] if isinstance(command.command, str) else command.command
        if command.shell:
            argv = ["/bin/sh", "-c", *argv]
        if command.merge_output_streams:
            argv = ["/bin/sh", "-c", 'exec "$@" 2>&1', "sh", *argv]
        result = await self.sandbox.run(
            argv, env=command.env or {}, cwd=command.cwd or "", timeout_seconds=command.timeout or 0
        )
        if result.timed_out:
            raise exceptions.CommandTimeoutError(f"Timeout ({command.timeout}s) exceeded while running command")
        if command.check and result.exit_code != 0:
            raise _failure(command, result.exit_code, result.stdout + result.stderr)
        return rex.CommandResponse(stdout=result.stdout, stderr=result.stderr, exit_code=result.exit_code)

    async def read_file(self, request: rex.ReadFileRequest) -> rex.ReadFileResponse:
        try:
            content = await self.sandbox.files.read_bytes(request.path)
        except NotFoundError as error:
            if error.code != "file_not_found":
                raise
            raise FileNotFoundError(request.path) from error
        return rex.ReadFileResponse(content=content.decode(request.encoding or "utf-8", request.errors or "strict"))

    async def write_file(self, request: rex.WriteFileRequest) -> rex.WriteFileResponse:
        await self.sandbox.files.write(request.path, request.content)
        return rex.WriteFileResponse()

    async def upload(self, request: rex.UploadRequest) -> rex.UploadResponse:
        source = Path(request.source_path)
        if source.is_dir():
            await self.sandbox.files.upload_dir(source, request.target_path)
        else:
            with source.open("rb") as content:
                await self.sandbox.files.write(request.target_path, content, mode=source.stat().st_mode & 0o777)
        return rex.UploadResponse()

    async def close(self) -> rex.CloseResponse:
        while self._shells:
            await self._shells.popitem()[1].close()
        return rex.CloseResponse()


class HearthDeployment(AbstractDeployment):
    """Takes the fields of a create, such as image, memory_mib and network."""

    def __init__(self, *, logger: logging.Logger | None = None, **request: Unpack[types.CreateRequest]) -> None:
        self.logger = logger or logging.getLogger(__name__)
        self._request: Any = with_lifetime(dict(request))
        self._hooks = CombinedDeploymentHook()
        self._runtime: HearthRuntime | None = None

    def add_hook(self, hook: DeploymentHook) -> None:
        self._hooks.add_hook(hook)

    @property
    def runtime(self) -> HearthRuntime:
        if self._runtime is None:
            raise exceptions.DeploymentNotStartedError()
        return self._runtime

    async def is_alive(self, *, timeout: float | None = None) -> rex.IsAliveResponse:
        return await self.runtime.is_alive(timeout=timeout)

    async def start(self) -> None:
        self._hooks.on_custom_step("Creating a sandbox")
        self._runtime = HearthRuntime(await AsyncSandbox.create(**self._request))

    async def stop(self) -> None:
        runtime, self._runtime = self._runtime, None
        if runtime:
            await runtime.sandbox.delete()
            await runtime.close()
