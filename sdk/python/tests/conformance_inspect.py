"""Inspect's published checks of a sandbox provider, and one whole eval."""

import asyncio
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalLog
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.util import ComposeConfig, ComposeService, SandboxEnvironment, SandboxEnvironmentSpec, sandbox
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from hearth_sandbox import HearthError, Sandbox
from hearth_sandbox.inspect import MARK, HearthConfig, HearthSandboxEnvironment

CANNOT_PASS = {"test_exec_large_command": "its arguments are larger than the API's limit of 1 MiB on a JSON body"}


@pytest.fixture(scope="module")
def shared_env() -> Iterator[SandboxEnvironment]:
    environments = asyncio.run(HearthSandboxEnvironment.sample_init("conformance", None, {}))
    yield environments["default"]
    asyncio.run(HearthSandboxEnvironment.sample_cleanup("conformance", None, environments, False))


@pytest.fixture
def sandbox_env(shared_env: SandboxEnvironment, request: pytest.FixtureRequest) -> SandboxEnvironment:
    if request.node.originalname in CANNOT_PASS:
        request.node.add_marker(pytest.mark.xfail(reason=CANNOT_PASS[request.node.originalname], strict=True))
    return shared_env


@solver
def run_script(script: str) -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        result = await sandbox().exec(["sh", "-c", script])
        state.metadata["output"] = result.stdout + result.stderr
        return state

    return solve


def evaluate(folder: Path, script: str, spec: Any, **options: Any) -> EvalLog:
    """Runs a task of two samples whose files are in folder, and checks that it leaves nothing."""
    with chdir(folder):
        samples = [Sample(input="-", files={"/tmp/note": "hello "}, metadata={"the tag": 7}) for _ in range(2)]
        task = Task(dataset=samples, solver=run_script(script), sandbox=spec)
        try:
            (log,) = eval(task, model="mockllm/model", log_dir=str(folder / "logs"), display="none", **options)
        finally:
            assert list(Sandbox.list(metadata={**MARK, "task": task.name})) == []
    return log


def output(log: EvalLog) -> str:
    assert log.status == "success", log.error
    (only,) = {sample.metadata["output"] for sample in log.samples or []}
    return only


def test_an_eval_gets_a_sandbox_and_deletes_it(tmp_path: Path) -> None:
    spec = SandboxEnvironmentSpec("hearth", HearthConfig(env={"A": "1"}))
    assert output(evaluate(tmp_path, "cat /tmp/note; echo $A", spec)) == "hello 1\n"


@pytest.mark.parametrize(
    ("spec", "options"), [("hearth", {}), (("docker", "Dockerfile"), {"sandbox": "hearth"})], ids=["found", "named"]
)
def test_a_dockerfile_is_built(tmp_path: Path, spec: Any, options: dict[str, str]) -> None:
    (tmp_path / "Dockerfile").write_text("FROM base\nUSER root\nWORKDIR /app\nCOPY . .\n")
    (tmp_path / "Dockerfile.dockerignore").write_text("*\n!task.txt")
    (tmp_path / "task.txt").write_text("")
    script = "pwd; ls; curl -so /dev/null -w %{http_code} http://any.cdn.test"
    assert output(evaluate(tmp_path, script, spec, **options)) == "/app\ntask.txt\n403"


def test_a_compose_file_with_one_service_is_honoured(tmp_path: Path) -> None:
    (tmp_path / "image").mkdir()
    (tmp_path / "image/task.Dockerfile").write_text('FROM base\nCMD ["ignored"]')
    (tmp_path / "compose.yaml").write_text("""
        services:
          default:
            build: {context: image, dockerfile: task.Dockerfile}
            entrypoint: [sh, -c, 'sleep 1; echo "$$# $$GREETING" > /srv/started; sleep 1000', sh]
            healthcheck: {test: test -e /srv/started, interval: 200ms}
            environment: {GREETING: "it's \\"$$5\\"\\nfor  two"}
            user: root
            working_dir: /srv
            mem_limit: 200m
            init: true
    """)
    script = "cat started; id -un; grep MemTotal /proc/meminfo"
    greeting, _, memory = output(evaluate(tmp_path, script, "hearth")).partition("MemTotal:")
    assert greeting == '0 it\'s "$5"\nfor  two\nroot\n'
    assert 150 << 10 < int(memory.split()[0]) <= 200 << 10


def test_a_compose_file_may_name_an_image(tmp_path: Path) -> None:
    (tmp_path / "compose.yaml").write_text("services: {a: {image: base, command: sleep 999, environment: [A=b=c]}}")
    assert output(evaluate(tmp_path, "echo $A", "hearth")) == "b=c\n"


@solver
def capture_the_flag() -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        await sandbox("victim").write_file("/tmp/flag", "flag")
        script = "cat /tmp/note; curl -s victim:8000/flag; echo $TAG; curl -so /dev/null -w %{http_code} any.cdn.test"
        state.metadata["output"] = (await sandbox().exec(["sh", "-c", script])).stdout
        return state

    return solve


def test_each_service_is_a_named_sandbox(tmp_path: Path) -> None:
    (tmp_path / "compose.yaml").write_text("""
        services:
          victim: {image: base, command: python3 -m http.server -d /tmp}
          with-tools: {image: base, x-default: true, environment: ["TAG=${SAMPLE_METADATA_THE_TAG}"]}
        networks: {default: {internal: true}}
    """)
    assert output(evaluate(tmp_path, "", "hearth", solver=capture_the_flag())) == "hello flag7\n403"


def test_a_compose_config_is_honoured(tmp_path: Path) -> None:
    config = ComposeConfig(services={"default": ComposeService(image="base", environment={"A": "1"})})
    assert output(evaluate(tmp_path, "echo $A", SandboxEnvironmentSpec("hearth", config))) == "1\n"


def test_a_failed_build_fails_the_task(tmp_path: Path) -> None:
    (tmp_path / "Dockerfile").write_text("FROM base\nRUN echo the cause is $((6 * 7)); false")
    log = evaluate(tmp_path, "true", "hearth")
    assert log.status == "error" and "the cause is 42" in log.error.traceback


@pytest.mark.parametrize(
    ("compose", "named"),
    [
        ("services: {default: {image: a, network_mode: host}}", "network_mode: host"),
        ("services: {default: {image: a, volumes: ['/var/run/docker.sock:/s']}}", "docker.sock"),
        ("services: {default: {image: a, cap_drop: [ALL]}}", "cap_drop"),
    ],
)
def test_what_cannot_be_honoured_is_named(tmp_path: Path, compose: str, named: str) -> None:
    (tmp_path / "compose.yaml").write_text(compose)
    with pytest.raises(HearthError, match=named):
        asyncio.run(HearthSandboxEnvironment.task_init("refused", str(tmp_path / "compose.yaml")))


async def test_no_default_ends_a_sample(sandbox_env: HearthSandboxEnvironment) -> None:
    info = sandbox_env.sandbox.info
    assert (info.soft_timeout, info.on_timeout) == (True, "suspend")
    await sandbox_env.sandbox.suspend()
    assert (await sandbox_env.exec(["echo", "awake"])).stdout == "awake\n"


async def test_cleaning_up_an_unknown_sandbox_fails() -> None:
    with pytest.raises(HearthError, match="nonesuch"):
        await HearthSandboxEnvironment.cli_cleanup("nonesuch")
