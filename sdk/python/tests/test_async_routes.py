"""Calls every generated method. The cluster is this test's own, and has a joined host that may be revoked."""

import io
import json
import os
import tarfile
import time
import uuid
from collections.abc import Iterator
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from typing import Any

import pytest

import hearth_sandbox as hearth
from hearth_sandbox import AsyncClient

IMAGE = os.environ["IMAGE"]
LISTENER = "import socket; s = socket.create_server(('', 7000)); print(flush=True); s.accept()"


class Recorder:
    """Passes calls on, and notes their names."""

    def __init__(self, client: AsyncClient) -> None:
        self.client = client
        self.called: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        self.called.add(name)
        return getattr(self.client, name)


def attempts() -> Iterator[None]:
    """A loop over this must end by itself within two minutes."""
    for _ in range(1200):
        yield
        time.sleep(0.1)
    pytest.fail("it never happened")


async def test_every_generated_method() -> None:
    async with AsyncClient() as client:
        api = Recorder(client)
        name = f"t{uuid.uuid4().hex}"
        await call_hosts(api)
        await call_tenants(api, name)
        await call_templates(api, name)
        await call_images(api)
        await call_projects(api)
        await call_volumes(api, name)
        sandbox = await api.create_sandbox(metadata={"test": name}, timeout_seconds=3600)
        await call_commands(api, sandbox.id)
        await call_files(api, sandbox.id)
        await call_network(api, sandbox.id, name)
        await call_webhooks(api, sandbox.id)
        await call_lifecycle(api, sandbox.id, name)
        await call_records(api, sandbox.id)
    generated = {name for name in vars(AsyncClient.__base__) if not name.startswith("_")}
    assert "create_sandbox" in generated
    assert generated - api.called == set()


async def call_hosts(api: Recorder) -> None:
    assert (await api.get_version()).version
    assert (await api.measure_floor()).nanoseconds > 0
    assert (await api.create_join_token(expires_seconds=60)).expires_at > datetime.now(UTC)
    (spare,) = [host.id for host in (await api.list_hosts()).hosts if host.joined and not host.revoked]
    await api.close_host(spare)
    assert (await api.drain_host(spare)).failed == {}
    assert (await api.undrain_host(spare)).moved == 0
    await api.revoke_host(spare)
    assert [host.revoked for host in (await api.list_hosts()).hosts if host.id == spare] == [True]
    await api.revoke_hosts_with_same_token(spare)
    assert (await api.list_hosts_with_same_token(spare)).hosts == []
    (kit,) = [each for each in (await api.list_kits()).kits if each.hosts]
    await api.register_kit(kit.name)
    with pytest.raises(hearth.ConflictError, match="upgrade one"):
        await api.retire_kit(kit.name)


async def call_tenants(api: Recorder, name: str) -> None:
    assert (await api.get_identity()).operator
    assert (await api.put_tenant(name, limits={"sandboxes": 3}, network={"deny": ["a.test"]})).path == name
    tenant = await api.get_tenant(name)
    assert (tenant.limits["sandboxes"], tenant.network["deny"]) == (3, ["a.test"])
    assert name in [each.path for each in (await api.list_tenants(limit=100)).tenants]
    expiry = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=1)
    key = await api.create_key(tenant=name, role="viewer", expires_at=expiry)
    assert [each.expires_at for each in (await api.list_keys()).keys if each.id == key.id] == [expiry]
    await api.revoke_key(key.id)
    await api.end_session()  # which leaves a key as it is
    assert (await api.set_retention(snapshot_seconds=86400)).retention == {"snapshot_seconds": 86400}
    await api.set_retention(snapshot_seconds=0)
    await api.delete_tenant(name)
    with pytest.raises(hearth.NotFoundError):
        await api.get_tenant(name)


async def call_templates(api: Recorder, name: str) -> None:
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("empty"))
    upload = await api.upload_archive(context.getvalue())
    build = await api.build_template(name=name, dockerfile=f"FROM {IMAGE}\nCOPY empty /", context=upload.id)
    events = [event async for event in api.follow_build(build.id)]
    assert (events[-1].name, (await api.get_build(build.id)).status) == ("end", "ready")
    await api.tag_template(f"{name}:other", target=build.id)
    assert {each.tag for each in (await api.get_template(name)).templates} == {"default", "other"}
    assert name in [each.name for each in (await api.list_templates()).templates]

    endless = await api.build_template(name=f"{name}:endless", dockerfile="FROM base\nRUN sleep 1000")
    assert (await api.cancel_build(endless.id)).status == "failed"
    assert endless.id in [each.id for each in (await api.list_builds(status="failed")).builds]

    assert (await api.set_pool(name, min=0, max=2)).max == 2
    assert (await api.get_pool(name, vcpus=1)).max == 2
    assert 2 in [pool.max for pool in (await api.list_pools()).pools if pool.template.startswith(name)]
    await api.delete_template(name)


async def call_images(api: Recorder) -> None:
    assert (await api.put_registry("other.test", username="robot", password="secret")).username == "robot"
    assert [each.host for each in (await api.list_registries()).registries] == ["other.test"]
    await api.delete_registry("other.test")
    await api.client.wait_for_build((await api.pull_image(image=IMAGE)).id)
    assert (await api.set_image_pool(image=IMAGE, min=0, max=1)).max == 1
    assert [each.image for each in (await api.list_images()).images] == [f"{IMAGE}:latest"]
    await api.delete_image(image=IMAGE)
    assert (await api.list_images()).images == []


async def call_projects(api: Recorder) -> None:
    request = {"files": ["c.yaml"], "texts": {"c.yaml": "services: {a: {image: base}}"}}
    (need,) = (await api.create_project(**request)).needs
    project = (await api.create_project(**request, inputs={need.key: {"missing": True}})).project
    assert (await api.get_project(project.id)).services["a"].project == project.id
    await api.delete_project(project.id)


async def call_volumes(api: Recorder, name: str) -> None:
    assert (await api.create_volume(name=name, size_mib=8)).size_mib == 8
    assert [each.name for each in (await api.list_volumes()).volumes] == [name]
    assert (await api.write_volume_file(name, "kept", path="a/b", mode="600")).mode.endswith("600")
    assert b"".join([chunk async for chunk in api.read_volume_file(name, path="a/b")]) == b"kept"
    assert len((await api.list_volume_files(name, path="/", depth=2)).files) == 2
    assert (await api.get_volume(name)).used_bytes > 0
    await api.remove_volume_file(name, path="a")
    assert (await api.list_volume_files(name, path="/")).files == []
    await api.delete_volume(name)


async def call_commands(api: Recorder, sandbox: str) -> None:
    assert (await api.run_command(sandbox, shell=r"printf '\377'")).stdout_base64 == b"\xff"
    events = [event.name async for event in api.run_command_events(sandbox, argv=["echo"])]
    assert events == ["start", "stdout", "exit"]

    cat = await api.run_command(sandbox, argv=["cat"], open_stdin=True, background=True)
    await api.send_input(sandbox, cat.id, "a", close=False)
    await api.send_input(sandbox, cat.id, "b", close=True)
    assert [event async for event in api.attach_command(sandbox, cat.id)][-1].data["exit_code"] == 0

    sleeper = await api.run_command(sandbox, argv=["sleep", "1000"], terminal={"cols": 9, "rows": 9}, background=True)
    await api.resize_terminal(sandbox, sleeper.id, cols=80, rows=24)
    await api.signal_command(sandbox, sleeper.id, signal="SIGTERM")
    assert [event async for event in api.attach_command(sandbox, sleeper.id)][-1].data["exit_code"] == 143
    assert sleeper.id in [each.id for each in (await api.list_commands(sandbox)).commands]
    assert (await api.get_metrics(sandbox, since=datetime.now(UTC) - timedelta(hours=1))).samples


async def call_files(api: Recorder, sandbox: str) -> None:
    assert (await api.make_directory(sandbox, path="/tmp/d", user="root")).owner == "root"
    assert (await api.write_file(sandbox, b"text", path="/tmp/d/a", mode="640")).size == 4
    assert (await api.move_file(sandbox, path="/tmp/d/a", to="/tmp/d/b")).path == "/tmp/d/b"
    assert (await api.stat_file(sandbox, path="/tmp/d/b")).mode.endswith("640")
    assert b"".join([chunk async for chunk in api.read_file(sandbox, path="/tmp/d/b")]) == b"text"
    saved = await api.create_snapshot(sandbox)
    tar = b"".join([chunk async for chunk in api.read_archive(sandbox, path="/tmp/d", exclude=["x", "y"])])
    await api.write_archive(sandbox, tar, path="/tmp/e")
    changed = await api.list_file_changes(sandbox, path="/tmp/e", since=saved.id)
    assert [each.path for each in changed.changes] == ["/tmp/e/b"]
    await api.delete_snapshot(saved.id)
    await api.remove_file(sandbox, path="/tmp/d/b")
    assert (await api.list_files(sandbox, path="/tmp/d", depth=1)).files == []


async def call_network(api: Recorder, sandbox: str, name: str) -> None:
    assert (await api.put_secret(name, value="hidden", hosts=["a.test"])).hosts == ["a.test"]
    assert [each.name for each in (await api.list_secrets()).secrets] == [name]
    assert (await api.reseal_secrets()).count >= 0
    upcoming = (await api.get_workload_identity()).keys[-1]
    assert (await api.rotate_workload_identity()).keys[-2].id == upcoming.id
    await api.delete_secret(name)

    assert (await api.set_network(sandbox, allow=["c.test"]))["allow"] == ["c.test"]
    assert (await api.edit_network(sandbox, allow=["a.test"]))["allow"] == ["a.test"]
    assert (await api.allow_host(sandbox, host="b.test"))["allow"] == ["a.test", "b.test"]
    await api.run_command(sandbox, shell="curl http://refused.test")
    assert any("refused.test" in each.target for each in (await api.get_egress_log(sandbox)).decisions)
    for _ in attempts():
        if (await api.list_refusals(sandbox=sandbox)).refusals:
            break

    async with aclosing(api.run_command_events(sandbox, argv=["python3", "-c", LISTENER])) as events:
        assert [(await anext(events)).name, (await anext(events)).name] == ["start", "stdout"]
        socket = await api.dial_port(sandbox, 7000)
        assert (await anext(events)).data["exit_code"] == 0
        (socket[1] if isinstance(socket, tuple) else socket).close()
    assert (await api.create_preview(sandbox, port=7000)).url.startswith("http")
    with pytest.raises(hearth.ConflictError, match="no browser"):
        await api.open_browser(sandbox)
    with pytest.raises(hearth.ConflictError, match="no browser"):
        await anext(api.get_screen(sandbox))
    with pytest.raises(hearth.ConflictError, match="no browser"):
        await api.use_screen(sandbox, actions=[{"type": "click"}])


async def call_webhooks(api: Recorder, sandbox: str) -> None:
    webhook = await api.create_webhook(url="https://hook.cdn.test/", events=["sandbox.pause"])
    assert [each.id for each in (await api.list_webhooks()).webhooks] == [webhook.id]
    assert (await api.pause_sandbox(sandbox)).state == "paused"
    assert (await api.resume_sandbox(sandbox)).state == "running"
    for _ in attempts():
        deliveries = (await api.list_deliveries(webhook.id)).deliveries
        if deliveries and deliveries[0].error:
            break
    assert (await api.retry_delivery(webhook.id, deliveries[0].id)).subject == sandbox
    await api.delete_webhook(webhook.id)


async def call_lifecycle(api: Recorder, sandbox: str, name: str) -> None:
    assert (await api.update_sandbox(sandbox, on_timeout="suspend")).on_timeout == "suspend"
    snapshot = await api.create_snapshot(sandbox)
    assert (await api.get_snapshot(snapshot.id)).sandbox == sandbox
    assert [each.id for each in (await api.list_snapshots(sandbox=sandbox)).snapshots] == [snapshot.id]
    assert (await api.roll_back_sandbox(sandbox, snapshot=snapshot.id)).state == "running"
    assert (await api.update_snapshot(snapshot.id, metadata={"test": name})).metadata == {"test": name}
    assert (await api.delete_snapshots(metadata={"test": name})).deleted == 1
    assert (await api.suspend_sandbox(sandbox)).state == (await api.get_sandbox(sandbox)).state == "suspended"
    (copy,) = (await api.fork_sandbox(sandbox, count=1)).sandboxes
    await api.delete_sandbox(copy.id)

    mark = {"test": name}
    assert len((await api.create_sandboxes(count=1, sandbox={"metadata": mark})).sandboxes) == 1
    assert len((await api.list_sandboxes(metadata=mark)).sandboxes) == 2
    assert (await api.delete_sandboxes(metadata=mark)).deleted == 2


async def call_records(api: Recorder, sandbox: str) -> None:
    (created,) = (await api.list_audit(target=sandbox, action="sandbox.create")).entries
    exported = b"".join([chunk async for chunk in api.export_audit(target=sandbox, action="sandbox.create")])
    assert json.loads(exported)["id"] == created.id
    async with aclosing(api.follow_events(last_event_id="0")) as events:
        async for event in events:
            if event.data["sandbox"] == sandbox:
                break
    assert event.name == "sandbox.create"
    assert "sandbox.create" in [each.event for each in (await api.get_history(sandbox)).entries]
    assert (await api.get_usage(since=created.time, until=datetime.now(UTC))).total.sandbox_seconds > 0
    assert b"\n,operator," in b"".join([chunk async for chunk in api.export_usage(group_by="owner")])
    assert (await api.get_overview()).since < created.time
