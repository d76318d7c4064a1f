import datetime
import json
import os

import e2b
import httpx
import pytest
from conftest import EMULATED, OLD, eventually


def everything(pages):
    items = []
    while pages.has_next:
        items += pages.next_items()
    return items


def seconds_left(sandbox):
    return (sandbox.get_info().end_at - datetime.datetime.now(datetime.UTC)).total_seconds()


def test_from_create_to_kill(sdk, create):
    sandbox = create(timeout=1000, metadata={"a b": "c&d=é%"})
    info = sandbox.get_info()
    assert (info.state, info.metadata, info.cpu_count) == (e2b.SandboxState.RUNNING, {"a b": "c&d=é%"}, 1)
    assert sandbox.is_running()
    assert sandbox.get_host(80).startswith(f"80-{sandbox.sandbox_id}.localhost:")
    sandbox.set_timeout(500)
    sandbox.connect(timeout=10)
    assert 400 < seconds_left(sandbox) <= 500, "a timeout shortens, and connect never does"
    assert sdk.Sandbox.connect(sandbox.sandbox_id).commands.run("echo again").stdout == "again\n"

    sandbox.commands.run("while :; do :; done", background=True)
    eventually(lambda: sandbox.get_metrics()[-1].cpu_used_pct > 5)
    sample = sandbox.get_metrics()[-1]
    assert 0 < sample.mem_used < sample.mem_total <= 256 << 20
    assert 0 < sample.disk_used < sample.disk_total <= 2048 << 20

    assert sandbox.kill()
    assert not sandbox.kill()
    assert not sandbox.is_running()
    with pytest.raises(e2b.SandboxNotFoundException):
        sdk.Sandbox.connect(sandbox.sandbox_id)
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("true")
    with pytest.raises(e2b.AuthenticationException):
        sdk.Sandbox.create(api_key="e2b_" + "0" * 40)
    with pytest.raises(e2b.SandboxException, match="no template"):
        sdk.Sandbox.create("nonesuch")


def test_list_pause_and_resume(sdk, create):
    tag = {"run": "a=b&c " + os.urandom(4).hex()}
    first, second = create(metadata=tag), create(metadata=tag, lifecycle={"on_timeout": "pause", "auto_resume": True})

    def ids(**query):
        return [s.sandbox_id for s in everything(sdk.Sandbox.list(e2b.SandboxQuery(metadata=tag, **query), limit=1))]

    assert ids() == [second.sandbox_id, first.sandbox_id]
    sleeper = first.commands.run("sleep 1000", background=True, timeout=0)
    first.beta_pause()
    first.pause()
    with pytest.raises(e2b.TimeoutException):
        sleeper.wait()
    assert ids(state=[e2b.SandboxState.PAUSED]) == [first.sandbox_id]
    assert not first.is_running()
    assert [p.pid for p in first.connect().commands.list()] == [sleeper.pid]

    second.files.write("kept", "yes")
    second.set_timeout(1)
    eventually(lambda: second.get_info().state == e2b.SandboxState.PAUSED)
    assert second.files.read("kept") == "yes"


def test_streams_end_with_their_sandbox(create):
    sandbox = create()
    sleeper = sandbox.commands.run("sleep 1000", background=True, timeout=0)
    sandbox.kill()
    with pytest.raises(e2b.TimeoutException):
        sleeper.wait()


def test_snapshots(sdk, create):
    sandbox = create()
    sandbox.files.write("state", "saved")
    snapshot = sandbox.create_snapshot()
    assert [s.snapshot_id for s in everything(sandbox.list_snapshots())] == [snapshot.snapshot_id]
    assert create(snapshot.snapshot_id).files.read("state") == "saved"
    assert sdk.Sandbox.delete_snapshot(snapshot.snapshot_id)
    assert not sdk.Sandbox.delete_snapshot(snapshot.snapshot_id)


def test_network(create):
    def fetch(sandbox, url):
        return sandbox.commands.run(f"curl -sk {url}").stdout

    assert "refused" in fetch(create(allow_internet_access=False), "http://203.0.113.10")
    by_address = create(network={"allow_out": ["203.0.113.10"], "deny_out": ["203.0.113.0/24"]})
    assert fetch(by_address, "http://203.0.113.10") == "[]", "allow wins"
    assert "refused" in fetch(by_address, "http://203.0.113.11")
    rules = json.dumps([{"host": "api.cdn.test", "headers": {"Authorization": "${secret:TOKEN}"}}])
    named = create(
        network={"allow_out": ["api.cdn.test"], "deny_out": [e2b.ALL_TRAFFIC]}, metadata={"hearth.credentials": rules}
    )
    assert fetch(named, "https://api.cdn.test") == "[" + "*" * 23 + "]"
    assert "refused" in fetch(named, "https://other.cdn.test")
    assert named.get_info().network["allow_out"] == ["api.cdn.test"]
    with pytest.raises(e2b.SandboxException, match="denyOut must have"):
        create(network={"allow_out": ["api.cdn.test"]})


def test_ports(create):
    sandbox = create(network={"allow_public_traffic": False})
    sandbox.commands.run("echo served > index.html; python3 -m http.server 8000", background=True, timeout=0)

    def get(**headers):
        return httpx.get(os.environ["E2B_API_URL"], headers={"Host": sandbox.get_host(8000)} | headers, timeout=60)

    eventually(lambda: get(**{"E2B-Traffic-Access-Token": sandbox.traffic_access_token}).text == "served\n")
    assert get().status_code == 403


def test_mcp_is_refused(sdk, box):
    with pytest.raises(e2b.SandboxException, match="does not support the MCP"):
        sdk.Sandbox.create(mcp={"exa": {}})
    with pytest.raises(e2b.FileNotFoundException):
        box.get_mcp_token()
    assert box.get_mcp_url().endswith("/mcp")


def test_volumes(sdk, create):
    volume = sdk.Volume.create("e2b-data")
    try:
        assert sdk.Volume.get_info(volume.volume_id).name == "e2b-data"
        assert [v.volume_id for v in sdk.Volume.list()] == [volume.volume_id]
        assert volume.make_dir("/a/b", force=True).type == e2b.VolumeFileType.DIRECTORY
        assert volume.write_file("/a/b/f", "from the API", mode=0o600).size == 12
        assert volume.update_metadata("/a/b/f", mode=0o644).mode == 0o644
        sandbox = create(volume_mounts={"/data": volume.name})
        assert sandbox.commands.run("cat /data/a/b/f; printf back > /data/g").stdout == "from the API"
        again = sdk.Volume.connect(volume.volume_id)
        assert again.read_file("/g") == "back"
        assert [e.path for e in again.list("/", depth=3)] == ["/a", "/a/b", "/a/b/f", "/g"]
        assert again.get_info("/g").uid == 1000
        volume.remove("/a")
        assert not volume.exists("/a")
        with pytest.raises(e2b.NotFoundException):
            volume.read_file("/a/b/f")
        sandbox.kill()
    finally:
        assert sdk.Volume.destroy(volume.volume_id)
    assert not sdk.Volume.destroy(volume.volume_id)


if not OLD:

    def test_a_pause_without_memory(create):
        sandbox = create()
        sandbox.files.write("kept", "yes")
        sandbox.commands.run("sleep 1000", background=True, timeout=0)
        sandbox.pause(mode="filesystem")
        assert sandbox.connect().commands.list() == []
        assert sandbox.files.read("kept") == "yes"


if OLD:

    def test_beta_create(sdk):
        sandbox = sdk.Sandbox.beta_create(auto_pause=True)
        assert sandbox.get_info().lifecycle["on_timeout"] == "pause"
        sandbox.kill()

else:

    def test_fork(create):
        parent = create()
        parent.files.write("state", "parent")
        forks = parent.fork(count=2 if EMULATED else 3)
        assert {f.files.read("state") for f in forks} == {"parent"}
        assert all(f.kill() for f in forks)

    def test_secrets_and_live_policy(sdk, create):
        made = sdk.Secret.create("api-key", "first-value", metadata={"a": "b"})
        assert sdk.Secret.update(made.secret_id, "second-value").version == 2
        assert sdk.Secret.get_info("api-key").metadata == {"a": "b"}
        assert "api-key" in [s.name for s in everything(sdk.Secret.list(limit=1))]
        sandbox = create(allow_internet_access=False)
        header = {"Authorization": "Bearer " + e2b.Secret.fill("api-key")}
        sandbox.update_network({"rules": {"api.cdn.test": [{"transform": {"headers": header}}]}})
        assert sandbox.commands.run("curl -s https://api.cdn.test").stdout == "[Bearer ************]"
        assert sdk.Secret.destroy("api-key")
        assert not sdk.Secret.exists("api-key")

    def test_identity(create):
        def transform(context):
            return {"headers": {"Authorization": "Bearer " + context.iam.tokens["mine"]}}

        sandbox = create(
            iam={"tokens": {"mine": e2b.Secret.iam_token(audience="vault", token_type="JWT-SVID")}},
            network={"rules": {"api.cdn.test": [{"transform": transform}]}},
        )
        assert sandbox.commands.run("curl -s https://api.cdn.test").stdout.startswith("[Bearer " + "*" * 500)

    def test_options(sdk, create, box):
        sized = create(cpu_count=2, memory_mb=192, idempotency_key="once" + os.urandom(4).hex())
        assert sized.commands.run("nproc").stdout == "2\n"
        box.set_paused_retention(None)
        for refused in (
            lambda: box.set_paused_retention(7200),
            lambda: create(network={"egress_proxy": {"address": "proxy.test:1080"}}),
        ):
            with pytest.raises(e2b.SandboxException, match="does not support"):
                refused()
