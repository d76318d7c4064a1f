"""Inspect's sandbox provider "hearth". It needs the extra `inspect`."""

import errno
import json
import shlex
from pathlib import Path
from typing import Any, Literal, overload

from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    is_dockerfile,
    sandboxenv,
)
from pydantic import BaseModel, ConfigDict

from . import APIError, AsyncProject, AsyncSandbox, HearthError, Result, _as_user, _context
from ._lease import DEFAULT_SIZE, UNTIL_UNUSED, LeasedProject

KEEP_SUSPENDED_SECONDS = 7 * 86400
DEFAULT_LIFETIME = UNTIL_UNUSED | {"keep_suspended_seconds": KEEP_SUSPENDED_SECONDS}
MARK = {"created_by": "inspect"}
METADATA_PREFIX = "SAMPLE_METADATA_"


class HearthConfig(BaseModel):
    """Takes the fields of a create, such as image, memory_mib and network."""

    model_config = ConfigDict(extra="allow", frozen=True)

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


def _compose_file(config: SandboxEnvironmentConfigType | None) -> tuple[Path, str] | None:
    """Returns the folder and the text of the Compose file that Inspect's Docker provider would run."""
    if isinstance(config, ComposeConfig):
        return Path(), config.model_dump_json(by_alias=True, exclude_none=True)
    if not isinstance(config, str):
        return None
    path = Path(config)
    if is_dockerfile(path.name):
        service = {"build": {"dockerfile": path.name}, "command": "tail -f /dev/null", "network_mode": "none"}
        return path.parent, json.dumps({"services": {"default": service}})
    return (path.parent, _context.read_text(path)) if path.suffix in (".yaml", ".yml") else None


def _project_request(folder: Path, text: str) -> dict[str, Any]:
    """A task is a program of the caller's already, so its paths may lead anywhere, as under Docker."""
    return {"root": folder.resolve().anchor, "files": ["compose.yaml"], "texts": {"compose.yaml": text}}


def _variables(text: str, metadata: dict[str, str]) -> dict[str, str]:
    named = {METADATA_PREFIX + key.replace(" ", "_").upper(): str(value) for key, value in metadata.items()}
    return {name: value for name, value in named.items() if name in text}


def _default_service(services: dict[str, AsyncSandbox]) -> str | None:
    marked = [name for name, sandbox in services.items() if sandbox.info.default_service]
    unmarked = [name for name in services if name == "default" or len(services) == 1]
    return next(iter(marked + unmarked), None)


@sandboxenv(name="hearth")
class HearthSandboxEnvironment(SandboxEnvironment):
    """Its config is a template's name, a HearthConfig, a Dockerfile or a Compose file."""

    def __init__(self, sandbox: AsyncSandbox, project: LeasedProject | None = None) -> None:
        super().__init__()
        self.sandbox = sandbox
        self._project = project

    @classmethod
    def config_files(cls) -> list[str]:
        return ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return HearthConfig(**config)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        """Builds now, so that a task which cannot be honoured fails before its first sample."""
        file = _compose_file(config)
        if file and METADATA_PREFIX not in file[1]:
            await AsyncProject.build(file[0], **(DEFAULT_SIZE | _project_request(*file)))

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        marks = {**MARK, "task": task_name}
        if file := _compose_file(config):
            return await cls._start_project(*file, metadata, marks)
        request = config.model_dump() if isinstance(config, BaseModel) else {"template": config or ""}
        if "timeout_seconds" not in request:
            request = DEFAULT_LIFETIME | request
        request["metadata"] = {**request.get("metadata", {}), **marks}
        return {"default": cls(await AsyncSandbox.create(**request))}

    @classmethod
    async def _start_project(
        cls, folder: Path, text: str, metadata: dict[str, str], marks: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        project = await LeasedProject.create(
            folder,
            env=_variables(text, metadata),
            metadata=marks,
            keep_suspended_seconds=KEEP_SUSPENDED_SECONDS,
            **_project_request(folder, text),
        )
        default = _default_service(project.services)
        if default is None:
            await project.delete()
            raise HearthError("the Compose file needs a service that is named default, or that has x-default: true")
        # Inspect takes the first for the default.
        return {name: cls(project.services[name], project) for name in [default, *project.services]}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        first = next(iter(environments.values())).as_type(cls)
        await (first._project or first.sandbox).delete()

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        sandboxes = [each async for each in AsyncSandbox.list(metadata=MARK) if id in (None, each.id)]
        if id and not sandboxes:
            raise HearthError(f"no eval has left a sandbox {id}")
        for sandbox in sandboxes:
            await sandbox.delete()

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        as_user = f" --user {shlex.quote(user)}" if user else ""
        return SandboxConnection(type="hearth", command=f"hearth shell{as_user} {self.sandbox.id}")

    async def _run(self, argv: list[str], **options: Any) -> Result:
        given = {name: value for name, value in options.items() if value is not None}
        try:
            return await self.sandbox.run(argv, **given)
        except APIError as error:
            if error.code in ("sandbox_not_found", "sandbox_not_running", "guest_unreachable"):
                raise SandboxUnavailableError(str(error)) from error
            raise

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        try:
            result = await self._run(
                cmd, stdin=input, cwd=cwd, env=env, user=user, timeout_seconds=timeout, max_output=limit
            )
        except APIError as error:
            if not _as_user.never_started(error):
                raise
            if str(error).endswith("permission denied"):
                raise PermissionError(errno.EACCES, str(error), cmd[0]) from error
            return ExecResult(success=False, returncode=127, stdout="", stderr=str(error))
        if result.timed_out:
            message = f"Command timed out after {timeout} seconds"
            raise SandboxTimeoutError(message, result.stdout + result.stderr, reason="command")
        if result.truncated:
            limit_text = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit_text, result.stdout + result.stderr)
        return ExecResult(result.exit_code == 0, result.exit_code, result.stdout, result.stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        result = await self._run(_as_user.write_command(file), stdin=contents, user=user, env=_as_user.ENV)
        _as_user.check(result, file)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        result = await self._run(_as_user.read_command(file, limit), user=user, env=_as_user.ENV, max_output=limit)
        _as_user.check(result, file)
        if result.truncated:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return result.stdout_bytes.decode() if text else result.stdout_bytes
