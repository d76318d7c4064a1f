import io
import json
import os
import re
import uuid
from pathlib import Path
from urllib.request import urlopen

import pytest
import relay

import hearth_sandbox as hearth
from hearth_sandbox import AsyncClient, AsyncProject, AsyncSandbox

GREETER = "import socket; s = socket.create_server(('127.0.0.1', 7000)); print(flush=True); s.accept()[0].send(b'hi')"


def test_every_route_has_a_method() -> None:
    with urlopen(os.environ["HEARTH_URL"] + "/openapi.json") as reply:
        paths = json.load(reply)["paths"]
    names = [operation["operationId"] for methods in paths.values() for operation in methods.values()]
    assert len(names) > 70
    assert [name for name in names if not hasattr(AsyncClient, re.sub("([A-Z])", r"_\1", name).lower())] == []


async def test_commands() -> None:
    async with await AsyncSandbox.create(env={"A": "1"}) as sandbox:
        result = await sandbox.run("echo $A $B; pwd >&2; exit 3", env={"B": "2"}, cwd="/tmp")
        assert (result.stdout, result.stderr, result.exit_code) == ("1 2\n", "/tmp\n", 3)

        pieces: list[str] = []
        result = await sandbox.run(r"printf '\303'; sleep 0.1; printf '\251\377'", on_stdout=pieces.append)
        assert ("".join(pieces), result.stdout_bytes) == ("é\ufffd", b"\xc3\xa9\xff")

        data = os.urandom(3 << 20)
        for stdin in (data, io.BytesIO(data)):
            assert (await sandbox.run(["cat"], stdin=stdin)).stdout_bytes == data
        assert (await sandbox.run(["head", "-c1"], stdin=data)).stdout_bytes == data[:1]
        result = await sandbox.run(["cat"], stdin="abcéf", max_output=4)
        assert (result.stdout, result.truncated) == ("abc", True)

        with pytest.raises(hearth.CommandError, match="timed out"):
            await sandbox.run("sleep 60", timeout_seconds=0.1, check=True)
        with pytest.raises(ZeroDivisionError):
            await sandbox.run("echo; sleep 600", on_stdout=lambda _: 1 / 0)
        abandoned = (await sandbox.client.list_commands(sandbox.id)).commands[-1]
        assert (await sandbox.attach(abandoned.id).wait()).exit_code == 137

        shell = await sandbox.terminal()
        await shell.resize(111, 33)
        await shell.write("stty size; exit 4\n")
        result = await shell.wait()
        assert ("33 111" in result.stdout, result.exit_code) == (True, 4)
    with pytest.raises(hearth.NotFoundError) as refusal:
        await sandbox.refresh()
    assert (refusal.value.code, refusal.value.status) == ("sandbox_not_found", 404)
    assert refusal.value.request_id


async def test_files_and_ports() -> None:
    async with await AsyncSandbox.create() as sandbox:
        files = sandbox.files
        name = "a b/é?#%.txt"
        written = await files.write(name, "é", mode=0o600)
        assert (written.path, written.mode, written.size) == (f"/home/user/{name}", "0600", 2)
        assert written.modified_at.tzinfo
        await files.move(name, "a b/c")
        assert (await files.read_text("a b/c"), await files.exists(name)) == ("é", False)
        assert [file.path for file in await files.list("a b")] == ["/home/user/a b/c"]
        data = os.urandom(3 << 20)
        await files.write("big", io.BytesIO(data))
        assert await files.read_bytes("big") == data
        await files.remove("a b")
        with pytest.raises(hearth.NotFoundError, match="a b"):
            await files.read_bytes("a b/c")

        with pytest.raises(hearth.UnavailableError, match="port 7000"):
            await sandbox.dial(7000)
        assert (await sandbox.preview(7000)).url.startswith(f"http://7000-{sandbox.id}.")
        server = await sandbox.start(["python", "-c", GREETER])
        async for _ in server:
            break
        connection: object = await sandbox.dial(7000)
        if isinstance(connection, tuple):
            assert await connection[0].read() == b"hi"
            connection[1].close()
        else:
            assert connection.recv(2) == b"hi"  # type: ignore[attr-defined]
            connection.close()  # type: ignore[attr-defined]


async def test_lifecycle() -> None:
    mark = {"test": uuid.uuid4().hex}
    async with await AsyncSandbox.create(metadata=mark) as sandbox:
        await sandbox.files.write("state", "saved")
        snapshot = await sandbox.snapshot()
        await sandbox.files.write("state", "changed")
        (copy,) = await sandbox.fork()
        async with copy:
            await sandbox.rollback(snapshot)
            assert await sandbox.files.read_text("state") == "saved"
            assert await copy.files.read_text("state") == "changed"
        await sandbox.client.delete_snapshot(snapshot.id)
        await sandbox.pause()
        assert [(each.id, each.info.state) async for each in AsyncSandbox.list(metadata=mark)] == [
            (sandbox.id, "paused")
        ]
        with pytest.raises(hearth.ConflictError):
            await sandbox.run("true")
        await sandbox.resume()
        assert sandbox.info.state == "running"
        async for event in sandbox.client.events(after=0):
            if event.sandbox == sandbox.id:
                assert event.type == "sandbox.create"
                break


async def test_batches() -> None:
    mark = {"test": uuid.uuid4().hex}
    async with await AsyncSandbox.create(metadata=mark) as bystander:
        async with await AsyncSandbox.batch(2, metadata=mark, env={"A": "1"}) as batch:
            assert [(await each.run("echo $A")).stdout for each in batch] == ["1\n", "1\n"]
            assert len({each.id async for each in AsyncSandbox.list(metadata=mark)}) == 3
        assert [each.id async for each in AsyncSandbox.list(metadata=mark)] == [bystander.id]


async def test_builds(tmp_path: Path) -> None:
    for name in ("kept", ".env", "logs/a.log", "logs/keep.log", "src/deep/x.pyc"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / ".dockerignore").write_text("\ufeff.*\r\n/logs/\r\n!logs/keep.log\r\n**/*.py[cd]\r\nDockerfile")
    (tmp_path / "Dockerfile").write_text("FROM base\nCOPY . /app\nRUN cd /app; echo $(find . -type f | sort); false\n")
    log: list[str] = []
    async with AsyncClient() as client:
        with pytest.raises(hearth.BuildError):
            await client.build(tmp_path, name="failing", from_="base", on_log=log.append)
        assert "./kept ./logs/keep.log" in log
        (tmp_path / "Dockerfile.dockerignore").write_text("*\n!.env")
        with pytest.raises(hearth.BuildError):
            await client.build(tmp_path, name="failing", on_log=log.append)
        assert "./.env" in log
        with pytest.raises(hearth.HearthError, match="not both"):
            await client.build(tmp_path, name="failing", context="an-upload")
        build = await client.build(name="python-sdk", from_="base")
        assert (build.status, build.names) == ("ready", ["python-sdk:default"])
        await client.delete_template("python-sdk")


async def test_only_what_is_safe_is_repeated() -> None:
    mark = {"test": uuid.uuid4().hex}
    async with AsyncClient(relay.URL, os.environ["HEARTH_API_KEY"]) as client:
        relay.plan("busy", "lose")
        async with await AsyncSandbox.create(metadata=mark, client=client) as sandbox:
            busy, lost, answered = relay.seen()
            assert busy["key"] == lost["key"] == answered["key"] != ""
            assert lost["seconds"] - busy["seconds"] >= 1, "Retry-After"
            assert len((await client.list_sandboxes(metadata=mark)).sandboxes) == 1

            relay.plan("lose")
            with pytest.raises(hearth.TransportError):
                await sandbox.run("true")
            assert len(relay.seen()) == 1

            relay.plan("cut", "cut")
            result = await sandbox.run("seq 200000")
            assert result.stdout.split() == [str(n + 1) for n in range(200000)]
            assert len(relay.seen()) == 3

            await sandbox.files.write("big", bytes(1 << 20))
            relay.plan("cut")
            with pytest.raises(hearth.TransportError):
                await sandbox.files.read_bytes("big")

            relay.plan()
            await sandbox.run("echo")
            await sandbox.files.read_bytes("big")
            await sandbox.files.exists("absent")
            await sandbox.refresh()
            assert len({request["connection"] for request in relay.seen()}) == 1


async def test_proxy_variables(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("http_proxy", os.environ["PROXY_URL"])
    async with AsyncClient("http://hearth.test", os.environ["HEARTH_API_KEY"]) as client:  # only the proxy knows it
        async with await AsyncSandbox.create(client=client) as sandbox:
            assert (await sandbox.run("echo hi")).stdout == "hi\n"
            with pytest.raises(hearth.UnavailableError, match="port 7000"):
                await sandbox.dial(7000)
    async with AsyncClient() as client:  # and loopback is reached directly
        assert (await client.get_version()).version


async def test_only_hearth_can_say_that_a_sandbox_is_gone() -> None:
    async with await AsyncSandbox.create() as sandbox:
        async with AsyncClient(f"{relay.URL}/wrong", os.environ["HEARTH_API_KEY"]) as client:
            with pytest.raises(hearth.NotFoundError):
                await AsyncSandbox(sandbox.info, client).delete()
        await sandbox.delete()


async def test_keys() -> None:
    with pytest.raises(hearth.HearthError, match="api_key"):
        AsyncClient(relay.URL)
    async with AsyncClient(api_key="hearth_wrong") as client:
        with pytest.raises(hearth.AuthenticationError):
            await client.get_version()


async def test_a_compose_project(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PORT", "8000")
    files = {
        "task/compose.yaml": """
            services:
              main: {build: ., environment: [PORT], volumes: [../shared.txt:/note]}
              web: {image: base, command: "python3 -m http.server -d /site ${PORT}", volumes: [./site:/site]}""",
        "task/Dockerfile": "FROM base\nCOPY . /app",
        "task/.dockerignore": "*\n!site",
        "task/site/index.html": "hello",
        "shared.txt": str(uuid.uuid4()),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-16" if name.endswith("yaml") else "utf-8")
    with pytest.raises(hearth.HearthError, match="shared.txt, which is outside"):
        await AsyncProject.create(tmp_path / "task")

    log: list[str] = []
    await AsyncProject.build(tmp_path / "task", root=tmp_path, on_log=log.append)
    assert "COPY" in "".join(log)
    async with await AsyncProject.create(tmp_path / "task", root=tmp_path, on_log=pytest.fail) as project:
        main = (await AsyncProject.get(project.id)).services["main"]
        result = await main.run("ls /app; curl -s web:$PORT; cat /note")
        assert result.stdout == "site\nhello" + files["shared.txt"]
    await project.delete()
    with pytest.raises(hearth.NotFoundError):
        await main.refresh()
