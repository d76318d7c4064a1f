"""Runs the same steps on Hearth and on SWE-ReX's own local runtime, and compares what they give."""

from collections.abc import AsyncIterator
from pathlib import Path

import pytest
from swerex import exceptions
from swerex.deployment.local import LocalDeployment
from swerex.runtime import abstract as rex

from hearth_sandbox import AsyncSandbox, NotFoundError
from hearth_sandbox.swerex import HearthDeployment

COMMANDS = [
    "cd /usr; export A='1 2'; f() { echo in f; }",
    "pwd; echo $A; f",
    "printf 'no newline é'",
    "echo one\necho two # comment\n(exit 3)",
    "cat <<'END'\n$A\n  indented\nEND",
    "for i in 1 2; do\n  echo $i >&2\ndone",
    "seq 20000 | tail -n 2",
    "",
]


@pytest.fixture
async def runtime() -> AsyncIterator[rex.AbstractRuntime]:
    deployment = HearthDeployment(env={"FROM": "create"})
    with pytest.raises(exceptions.DeploymentNotStartedError):
        await deployment.is_alive()
    await deployment.start()
    started = deployment.runtime
    assert await deployment.is_alive()
    await started.create_session(rex.CreateBashSessionRequest())
    yield started
    await deployment.stop()
    assert not await started.is_alive()
    with pytest.raises(NotFoundError):
        await AsyncSandbox.get(started.sandbox.id)


async def run(runtime: rex.AbstractRuntime, command: str, **options: object) -> tuple[str, int | None]:
    seen = await runtime.run_in_session(rex.BashAction(command=command, **{"timeout": 60, **options}))
    return seen.output.strip(), seen.exit_code


async def test_a_session_gives_what_the_local_one_does(runtime: rex.AbstractRuntime) -> None:
    local = LocalDeployment()
    await local.start()
    await local.runtime.create_session(rex.CreateBashSessionRequest(startup_timeout=60))
    for command in COMMANDS:
        assert await run(runtime, command, check="silent") == await run(local.runtime, command, check="silent")
    await local.stop()


async def test_failures(runtime: rex.AbstractRuntime) -> None:
    with pytest.raises(exceptions.NonZeroExitCodeError, match="(?s)oops: .*exit code 127.*not found"):
        await run(runtime, "nonesuch", error_msg="oops")
    with pytest.raises(exceptions.BashIncorrectSyntaxError):
        await run(runtime, "echo 'open")
    with pytest.raises(exceptions.SessionDoesNotExistError):
        await run(runtime, "true", session="other")
    with pytest.raises(exceptions.SessionExistsError):
        await runtime.create_session(rex.CreateBashSessionRequest())
    assert await run(runtime, f"echo {'x' * 100_000} | wc -c; PS1=changed") == ("100001", 0)
    with pytest.raises(exceptions.SessionNotInitializedError):
        await run(runtime, "exit")


@pytest.mark.parametrize("command", ["sleep 600", "sh -c \"trap '' INT; sleep 600\""])
async def test_a_session_goes_on_after_an_interrupt(runtime: rex.AbstractRuntime, command: str) -> None:
    with pytest.raises(exceptions.CommandTimeoutError):
        await run(runtime, command, timeout=0.5)
    await runtime.run_in_session(rex.BashInterruptAction())
    assert await run(runtime, "echo next; pgrep sleep || jobs") == ("next", 0)


async def test_an_interactive_program(runtime: rex.AbstractRuntime) -> None:
    await run(runtime, "python3 -q", is_interactive_command=True, expect=[">>> "])
    assert await run(runtime, "6 * 7", is_interactive_command=True, expect=[">>> "]) == ("42", 0)
    await run(runtime, "quit()", is_interactive_quit=True)
    assert await run(runtime, "echo back") == ("back", 0)


async def test_files_and_commands(runtime: rex.AbstractRuntime, tmp_path: Path) -> None:
    (tmp_path / "tool").write_text("#!/bin/sh\necho $FROM $B; pwd >&2")
    (tmp_path / "tool").chmod(0o755)
    await runtime.upload(rex.UploadRequest(source_path=str(tmp_path), target_path="/tmp/tools"))
    await runtime.upload(rex.UploadRequest(source_path=str(tmp_path / "tool"), target_path="/tmp/one"))
    command = rex.Command(command="./tools/tool; ./one", shell=True, cwd="/tmp", env={"B": "b"})
    assert await runtime.execute(command) == rex.CommandResponse(
        stdout="create b\n" * 2, stderr="/tmp\n" * 2, exit_code=0
    )
    merged = await runtime.execute(rex.Command(command=["/tmp/one"], cwd="/", merge_output_streams=True))
    assert merged.stdout == "create\n/\n"
    with pytest.raises(exceptions.CommandTimeoutError):
        await runtime.execute(rex.Command(command=["sleep", "600"], timeout=0.1))

    await runtime.write_file(rex.WriteFileRequest(path="/tmp/new/rc", content="É=1 2>/dev/null; RC=read"))
    assert (await runtime.read_file(rex.ReadFileRequest(path="/tmp/new/rc"))).content.startswith("É")
    with pytest.raises(FileNotFoundError):
        await runtime.read_file(rex.ReadFileRequest(path="/tmp/missing"))
    await runtime.create_session(rex.CreateBashSessionRequest(session="second", startup_source=["/tmp/new/rc"]))
    assert await run(runtime, "echo $RC", session="second") == ("read", 0)
    await runtime.close_session(rex.CloseBashSessionRequest(session="second"))
