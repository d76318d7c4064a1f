"""Harbor's environment on Hearth. It needs the extra `harbor`.

harbor run --path TASKS --agent oracle --env hearth_sandbox.harbor:HearthEnvironment
"""

import json
import os
import posixpath
from pathlib import Path
from typing import Any

from harbor.constants import MAIN_SERVICE_NAME
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.environments.docker.compose_env import ComposeInfraEnvVars, legacy_log_mount_env_vars
from harbor.models.task.config import NetworkMode, NetworkPolicy

from . import APIError, AsyncSandbox, HearthError, NotFoundError, _as_user, _context, types
from ._lease import LEASE_SECONDS, LeasedProject

# Harbor's log folders are mounted from here. It does not exist, so each is empty, and services that name one share it.
LOGS = "./.hearth-logs"
CANNOT_EXECUTE = 126


def _network(policy: NetworkPolicy) -> types.Network:
    if policy.network_mode == NetworkMode.PUBLIC:
        return {"default": "allow"}
    return {"default": "deny", "allow": list(policy.allowed_hosts)}


def _main_service(settings: dict[str, Any]) -> str:
    """Returns a Compose file in which no value is taken for a variable."""
    return json.dumps({"services": {MAIN_SERVICE_NAME: settings}}, ensure_ascii=False).replace("$", "$$")


class HearthEnvironment(BaseEnvironment):
    """Every task is a Compose project, as under Harbor's Docker environment.

    Its options, which `--ek` sets: lease_seconds is how long a killed run's sandboxes go on running, and
    keep_suspended_seconds how long they are kept after that. memory_mib is for the services that have no limit. root
    is the folder that a task's paths must stay within, by default the task's own.
    """

    def __init__(
        self,
        *args: Any,
        lease_seconds: int = LEASE_SECONDS,
        keep_suspended_seconds: int | None = None,
        memory_mib: int | None = None,
        root: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        options = {
            "lease_seconds": lease_seconds,
            "keep_suspended_seconds": keep_suspended_seconds,
            "memory_mib": memory_mib,
            "disk_mib": self._effective_storage_mb,
            "root": root or self.environment_dir.resolve().parent,
        }
        self._options = {name: value for name, value in options.items() if value}
        self._project: LeasedProject | None = None

    @staticmethod
    def type() -> str:
        return "hearth"

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True, fractional_cpus=True)

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            docker_compose=True,
            disable_internet=True,
            dynamic_network_policy=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv4_cidrs=True,
        )

    def _own_files(self) -> list[Path]:
        own = self.environment_dir / COMPOSE_FILE_NAME
        return [*filter(Path.exists, [own]), *self.extra_docker_compose_paths]

    @property
    def _uses_compose(self) -> bool:
        return bool(self._own_files())

    def _validate_definition(self) -> None:
        require_agent_environment_definition(
            self.environment_dir,
            docker_image=self.task_env_config.docker_image,
            extra_docker_compose_paths=self.extra_docker_compose_paths,
        )

    def _log_mounts(self) -> list[Any]:
        """Only a task's own Compose file could share them."""
        automatic = [mount for mount in self._mounts if mount not in self._host_mounts and self._uses_compose]
        return [
            {
                "type": "bind",
                "source": LOGS + each["target"],
                "target": each["target"],
                "bind": {"create_host_path": True},
            }
            for each in automatic
        ]

    def _compose_files(self, image: str | None) -> dict[str, str]:
        """The task's own files may override the first, and not the last."""
        first: dict[str, Any] = {"command": ["sh", "-c", "sleep infinity"]}
        first |= {"image": image} if image else {"build": "."}
        if self._effective_cpus:
            first["cpus"] = self._effective_cpus
        if self._effective_memory_mb:
            first["mem_limit"] = f"{self._effective_memory_mb}m"
        last = {"environment": self._startup_env(), "volumes": [*self._log_mounts(), *self._host_mounts]}
        own = {path.resolve().as_posix(): _context.read_text(path) for path in self._own_files()}
        return {"harbor-defaults.json": _main_service(first), **own, "harbor-settings.json": _main_service(last)}

    def _compose_variables(self, image: str | None) -> dict[str, str]:
        memory = self._effective_memory_mb
        harbors_own = ComposeInfraEnvVars(
            main_image_name="harbor-main",
            context_dir=".",
            prebuilt_image_name=image,
            cpus=self._effective_cpus,
            memory=f"{memory}M" if memory else None,
        )
        logs = legacy_log_mount_env_vars(self._log_mounts(), host_value="source")
        return {**self._startup_env(), **harbors_own.to_env_dict(), **logs}

    async def start(self, force_build: bool) -> None:
        image = self.task_env_config.docker_image
        if not should_use_prebuilt_docker_image(self.environment_dir, docker_image=image, force_build=force_build):
            image = None
        files = self._compose_files(image)
        self._project = await LeasedProject.create(
            self.environment_dir if self.environment_dir.is_dir() else self.environment_dir.parent,
            files=list(files),
            texts=files,
            env=self._compose_variables(image),
            network=_network(self.network_policy),
            metadata={"created_by": "harbor", "task": self.environment_name, "trial": self.session_id},
            on_log=self.logger.debug,
            **self._options,
        )
        await self.ensure_dirs(self._mount_targets(writable_only=True))
        await self._upload_environment_dir_after_start()

    async def stop(self, delete: bool) -> None:
        if self._project is None:
            return
        if delete:
            await self._project.delete()
        else:
            self._project.release()

    def _sandbox(self, service: str | None = None) -> AsyncSandbox:
        services = self._project.services if self._project else {}
        name = service or MAIN_SERVICE_NAME
        if name not in services:
            raise HearthError(f"the service {name} has not been started")
        return services[name]

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        await self._sandbox().set_network(**_network(network_policy))

    async def stop_service(self, service: str) -> None:
        """Freezes it, since a deleted service would take the others along."""
        await self._sandbox(service).pause()

    async def attach(self) -> None:
        os.execvp("hearth", ["hearth", "shell", self._sandbox().id])

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        cwd = cwd or self.task_env_config.workdir
        argv = ["bash", "-c", command]
        return await self._run(None, argv, cwd, self._merge_env(env), timeout_sec, self._resolve_user(user))

    async def service_exec(
        self,
        command: str,
        *,
        service: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        if self.is_main_service(service):
            return await self.exec(command, cwd, env, timeout_sec, user)
        return await self._run(service, ["sh", "-c", command], cwd, env, timeout_sec, user)

    async def _run(
        self,
        service: str | None,
        argv: list[str],
        cwd: str | None,
        env: dict[str, str] | None,
        timeout: int | None,
        user: str | int | None,
    ) -> ExecResult:
        try:
            result = await self._sandbox(service).run(
                argv, cwd=cwd or "", env=env or {}, timeout_seconds=timeout or 0, user="" if user is None else str(user)
            )
        except APIError as error:
            if not _as_user.never_started(error):
                raise
            return ExecResult(stderr=str(error), return_code=CANNOT_EXECUTE)
        if result.timed_out:
            raise RuntimeError(f"Command timed out after {timeout} seconds")
        if report := self._output_callback():
            await report(result.stdout, "stdout")
            await report(result.stderr, "stderr")
        return ExecResult(stdout=result.stdout or None, stderr=result.stderr or None, return_code=result.exit_code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        source, files = Path(source_path), self._sandbox().files
        try:
            is_folder = (await files.stat(target_path, user="root")).type == "directory"
        except NotFoundError:
            is_folder = target_path.endswith("/")
        target = posixpath.join(target_path, source.name) if is_folder else target_path
        with source.open("rb") as content:
            await files.write(target, content, mode=source.stat().st_mode & 0o777, user="root")

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._sandbox().files.upload_dir(source_dir, target_dir, user="root")

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self.service_download_file(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.service_download_dir(source_dir, target_dir)

    async def service_download_file(
        self, source_path: str, target_path: Path | str, *, service: str | None = None
    ) -> None:
        chunks = self._sandbox(service).files.stream(source_path, user="root")
        first = await anext(chunks, b"")  # a missing file leaves no empty one
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        with open(target_path, "wb") as file:
            file.write(first)
            async for chunk in chunks:
                file.write(chunk)

    async def service_download_dir(
        self, source_dir: str, target_dir: Path | str, *, service: str | None = None
    ) -> None:
        await self._sandbox(service).files.download_dir(source_dir, target_dir, user="root")
