"""The OpenAI Agents SDK's own runner and sessions, with a scripted model."""

import io
from pathlib import Path

import pytest
from agents import RunConfig, Runner, set_tracing_disabled
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig, errors
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File, LocalDir
from agents.sandbox.manifest import Environment
from agents.testing import ScriptedModel, assistant_message, function_call

from hearth_sandbox import Sandbox
from hearth_sandbox.openai_agents import HearthSandboxClient, HearthSandboxClientOptions

set_tracing_disabled(True)


async def test_an_agent_works_in_a_sandbox_that_is_then_deleted(tmp_path: Path, monkeypatch) -> None:
    monkeypatch.chdir(tmp_path)
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/main.py").write_text("import os; print(os.environ['WHO'], open('task.md').read())")
    manifest = Manifest(
        entries={"repo": LocalDir(src=tmp_path / "repo"), "task.md": File(content=b"fix it")},
        environment=Environment(value={"WHO": "agent"}),
    )
    run = function_call("exec_command", {"cmd": "python3 repo/main.py"}, call_id="1")
    model = ScriptedModel([[run], [assistant_message("done")]])
    agent = SandboxAgent(name="coder", model=model, default_manifest=manifest, capabilities=[Shell()])
    marks = {"test": tmp_path.name}
    sandbox = SandboxRunConfig(client=HearthSandboxClient(), options=HearthSandboxClientOptions(metadata=marks))
    result = await Runner.run(agent, "go", run_config=RunConfig(sandbox=sandbox))
    assert result.final_output == "done"
    (output,) = [item.output for item in result.new_items if item.type == "tool_call_output_item"]
    assert "agent fix it" in output and "code 0" in output
    assert list(Sandbox.list(metadata=marks)) == []


async def test_files_commands_and_terminals() -> None:
    async with await HearthSandboxClient().create() as session:
        await session.write(Path("a/b.bin"), io.BytesIO(b"\xff\0"))
        assert (await session.read(Path("a/b.bin"))).read() == b"\xff\0"
        await session.apply_patch({"type": "create_file", "path": "a/new.txt", "diff": "+text"})
        assert [Path(entry.path).name for entry in await session.ls("a")] == ["b.bin", "new.txt"]
        with pytest.raises(errors.WorkspaceReadNotFoundError):
            await session.read(Path("missing"))
        await session.exec("ln -s /etc out")
        with pytest.raises(errors.InvalidManifestPathError):
            await session.read(Path("out/passwd"))
        with pytest.raises(errors.WorkspaceArchiveWriteError):
            await session.write(Path("a/b.bin"), io.BytesIO(b""), user="nobody")

        assert (await session.exec("id -un; pwd", user="nobody")).stdout == b"nobody\n/workspace\n"
        assert (await session.exec("nonesuch", shell=False)).exit_code == 127
        with pytest.raises(errors.ExecTimeoutError):
            await session.exec("sleep 600", timeout=0.1)

        started = await session.pty_exec_start("read n; echo got $n; exit 3", tty=True, yield_time_s=0)
        ended = await session.pty_write_stdin(session_id=started.process_id, chars="5\n", yield_time_s=30)
        assert (b"got 5" in ended.output, ended.exit_code, ended.process_id) == (True, 3, None)
    assert not await session.running()


async def test_a_session_resumes_in_its_sandbox_or_else_from_its_snapshot(tmp_path: Path) -> None:
    client = HearthSandboxClient()
    manifest = Manifest(entries={"scratch": File(content=b"fresh", ephemeral=True)})
    first = await client.create(manifest=manifest, snapshot=LocalSnapshotSpec(base_path=tmp_path))
    await first.start()
    await first.exec("echo work > kept; echo old > scratch; touch /tmp/same")
    await first.stop()

    for want in (b"work\nfresh/tmp/same\n", b"work\nfresh"):
        state = client.deserialize_session_state(client.serialize_session_state(first.state))
        async with await client.resume(state) as session:
            assert (await session.exec("echo >> kept; grep work kept; cat scratch; ls /tmp/same")).stdout == want
