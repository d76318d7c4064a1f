"""Does the jobs of the everyday benchmark with a Python SDK. drivers.go describes the conversation."""

import asyncio
import importlib
import inspect
import json
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

Job = dict[str, str]
Feature = Callable[[Any, Job], Awaitable[object]]

MODE = sys.argv[1]
ECHO = ["/bin/echo", "hello"]
SDK = importlib.import_module("e2b" if MODE == "e2b" else "hearth_sandbox")
SANDBOX = SDK.AsyncSandbox if MODE == "async" else SDK.Sandbox


async def done(result: Any) -> Any:
    """Lets one function drive both halves of the SDK."""
    return await result if inspect.isawaitable(result) else result


async def run(_: Any, job: Job) -> None:
    sandbox = await done(SANDBOX.create())
    await done(sandbox.run(ECHO, check=True))
    await done(sandbox.delete())


async def upload(sandbox: Any, job: Job) -> None:
    with open(job["local"], "rb") as file:
        await done(sandbox.files.write(job["remote"], file))


async def stdin(sandbox: Any, job: Job) -> None:
    with open(job["local"], "rb") as file:
        await done(sandbox.run(["sh", "-c", 'cat >"$0"', job["remote"]], stdin=file, check=True))


async def download(sandbox: Any, job: Job) -> None:
    chunks = sandbox.files.stream(job["remote"])
    with open(job["local"], "wb") as file:
        if MODE == "sync":
            file.writelines(chunks)
            return
        async for chunk in chunks:
            file.write(chunk)


async def stdout(sandbox: Any, job: Job) -> None:
    with open(job["local"], "w") as file:
        await done(sandbox.run(["cat", job["remote"]], on_stdout=file.write, max_output=0, check=True))


async def suspend_resume(sandbox: Any, job: Job) -> None:
    await done(sandbox.suspend())
    await done(sandbox.resume())


async def compose(_: Any, job: Job) -> None:
    project = await done((SDK.AsyncProject if MODE == "async" else SDK.Project).create(job["local"]))
    await done(project.services["main"].run(["curl", "-fsS", "web:8000"], check=True))
    await done(project.delete())


async def credentials(sandbox: Any, job: Job) -> None:
    await done(sandbox.client.put_secret(job["name"], value="token", hosts=["git.test"]))
    basic = {"username": "git", "password": "${secret:" + job["name"] + "}"}
    await done(sandbox.client.set_network(sandbox.id, credentials=[{"host": "git.test", "basic": basic}]))


async def entrypoint(_: Any, job: Job) -> None:
    sandbox = await done(SANDBOX.create(template=job["name"], entrypoint=True))
    await done(sandbox.delete())


HEARTH: dict[str, Feature] = {
    "run": run,
    "exec": lambda sandbox, job: done(sandbox.run(ECHO, check=True)),
    "upload": upload,
    "stdin": stdin,
    "download": download,
    "stdout": stdout,
    "upload_dir": lambda sandbox, job: done(sandbox.files.upload_dir(job["local"], job["remote"])),
    "download_dir": lambda sandbox, job: done(sandbox.files.download_dir(job["remote"], job["local"])),
    "list": lambda sandbox, job: done(sandbox.files.list(job["remote"], depth=100)),
    "snapshot": lambda sandbox, job: done(sandbox.snapshot()),
    "suspend_resume": suspend_resume,
    "fork": lambda sandbox, job: done(sandbox.fork()),
    "rollback": lambda sandbox, job: done(sandbox.rollback(job["snapshot"])),
    "changes": lambda sandbox, job: done(sandbox.files.changes(job["remote"], since=job["snapshot"])),
    "browser": lambda sandbox, job: done(sandbox.browser()),
    "screenshot": lambda sandbox, job: done(sandbox.screenshot()),
    "click": lambda sandbox, job: done(sandbox.act({"type": "click", "x": 600, "y": 400})),
    "compose": compose,
    "credentials": credentials,
    "entrypoint": entrypoint,
}


async def e2b_run(_: Any, job: Job) -> None:
    sandbox = SANDBOX.create()
    sandbox.commands.run("/bin/echo hello")
    sandbox.kill()


async def e2b_download(sandbox: Any, job: Job) -> None:
    with open(job["local"], "wb") as file:
        file.writelines(sandbox.files.read(job["remote"], format="stream"))


async def e2b_stdout(sandbox: Any, job: Job) -> None:
    Path(job["local"]).write_text(sandbox.commands.run(f"cat {job['remote']}", timeout=0).stdout)


async def e2b_upload_dir(sandbox: Any, job: Job) -> None:
    top = Path(job["local"])
    files = filter(Path.is_file, top.rglob("*"))
    entries = [{"path": f"{job['remote']}/{file.relative_to(top)}", "data": file.read_bytes()} for file in files]
    sandbox.files.write_files(entries)


E2B: dict[str, Feature] = {
    "run": e2b_run,
    "exec": lambda sandbox, job: done(sandbox.commands.run("/bin/echo hello")),
    "upload": upload,
    "download": e2b_download,
    "stdout": e2b_stdout,
    "upload_dir": e2b_upload_dir,
    "list": lambda sandbox, job: done(sandbox.files.list(job["remote"], depth=100)),
}


async def main() -> None:
    features, connect = (E2B, SANDBOX.connect) if MODE == "e2b" else (HEARTH, SANDBOX.get)
    sandboxes: dict[str, Any] = {}
    print(*features, flush=True)
    for line in sys.stdin:
        job = json.loads(line)
        try:
            if job["sandbox"] not in sandboxes:
                sandboxes[job["sandbox"]] = await done(connect(job["sandbox"]))
            await features[job["feature"]](sandboxes[job["sandbox"]], job)
            print(flush=True)
        except Exception as error:
            print(ascii(error), flush=True)


asyncio.run(main())
