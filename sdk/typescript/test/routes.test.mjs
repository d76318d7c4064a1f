// Calls every generated method. The cluster is this test's own, and has a joined host that may be revoked.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, NotFoundError } from "hearth-sandbox";

const image = process.env.IMAGE;
const name = `t${randomUUID()}`;
const listener = "import socket; s = socket.create_server(('', 7000)); print(flush=True); s.accept()";
const emptyTar = new Uint8Array(1024);

const api = new Client();
const generated = Object.getPrototypeOf(Client.prototype);
const methods = Object.getOwnPropertyNames(generated).filter((method) => method !== "constructor");

/** @template T @param {AsyncIterable<T>} stream */
async function all(stream) {
  const items = [];
  for await (const item of stream) items.push(item);
  return items;
}

/** @param {AsyncIterable<{data: any}>} events */
const exitCode = async (events) => (await all(events)).at(-1)?.data.exit_code;

/** @template T @param {() => Promise<T | undefined>} find */
async function eventually(find) {
  for (let attempts = 0; attempts < 1200; attempts++) {
    const found = await find();
    if (found) return found;
    await sleep(100);
  }
  assert.fail("it never happened");
}

test("every generated method", async (t) => {
  const spies = new Map(methods.map((method) => [method, t.mock.method(generated, method)]));
  await callHosts();
  await callTenants();
  await callTemplates();
  await callImages();
  await callProjects();
  await callVolumes();
  const { id } = await api.createSandbox({ metadata: { test: name }, timeout_seconds: 3600 });
  await callCommands(id);
  await callFiles(id);
  await callNetwork(id);
  await callWebhooks(id);
  await callLifecycle(id);
  await callRecords(id);
  assert.ok(methods.includes("createSandbox"));
  const uncalled = methods.filter((method) => spies.get(method)?.mock.callCount() === 0);
  assert.deepEqual(uncalled, []);
});

async function callHosts() {
  assert.ok((await api.getVersion()).version);
  assert.ok((await api.measureFloor()).nanoseconds > 0);
  assert.ok((await api.createJoinToken({ expires_seconds: 60 })).token);
  const spare = (await api.listHosts()).hosts.find((host) => host.joined && !host.revoked)?.id;
  assert.ok(spare);
  await api.closeHost(spare);
  assert.deepEqual((await api.drainHost(spare)).failed, {});
  assert.equal((await api.undrainHost(spare)).moved, 0);
  await api.revokeHost(spare);
  assert.ok((await api.listHosts()).hosts.find((host) => host.id === spare)?.revoked);
  await api.revokeHostsWithSameToken(spare);
  assert.deepEqual((await api.listHostsWithSameToken(spare)).hosts, []);
  const kit = (await api.listKits()).kits.find((each) => each.hosts.length > 0)?.name;
  assert.ok(kit);
  await api.registerKit(kit);
  await assert.rejects(api.retireKit(kit), { code: "conflict" });
}

async function callTenants() {
  assert.ok((await api.getIdentity()).operator);
  assert.equal((await api.putTenant(name, { limits: { sandboxes: 3 } })).path, name);
  assert.equal((await api.getTenant(name)).limits.sandboxes, 3);
  assert.ok((await api.listTenants({ limit: 100 })).tenants.some((each) => each.path === name));
  const key = await api.createKey({ tenant: name, role: "viewer" });
  assert.equal((await api.listKeys()).keys.find((each) => each.id === key.id)?.role, "viewer");
  await api.revokeKey(key.id);
  await api.endSession(); // which leaves a key as it is
  assert.equal((await api.setRetention({ snapshot_seconds: 86_400 })).retention?.snapshot_seconds, 86_400);
  await api.setRetention({ snapshot_seconds: 0 });
  await api.deleteTenant(name);
  await assert.rejects(api.getTenant(name), NotFoundError);
}

async function callTemplates() {
  const upload = await api.uploadArchive(emptyTar);
  const build = await api.buildTemplate({ name, dockerfile: `FROM ${image}\nCOPY . /app`, context: upload.id });
  assert.equal((await all(api.followBuild(build.id))).at(-1)?.name, "end");
  assert.equal((await api.getBuild(build.id)).status, "ready");
  await api.tagTemplate(`${name}:other`, { target: build.id });
  assert.equal((await api.getTemplate(name)).templates.length, 2);
  assert.ok((await api.listTemplates()).templates.some((each) => each.name === name));

  const endless = await api.buildTemplate({ name: `${name}:endless`, dockerfile: "FROM base\nRUN sleep 1000" });
  assert.equal((await api.cancelBuild(endless.id)).status, "failed");
  assert.equal((await api.listBuilds({ status: "failed" })).builds[0].id, endless.id);

  assert.equal((await api.setPool(name, { min: 0, max: 2 })).max, 2);
  assert.equal((await api.getPool(name, { vcpus: 1 })).max, 2);
  assert.equal((await api.listPools()).pools.find((pool) => pool.template.startsWith(name))?.max, 2);
  await api.deleteTemplate(name);
}

async function callImages() {
  assert.equal((await api.putRegistry("other.test", { username: "robot", password: "secret" })).username, "robot");
  assert.equal((await api.listRegistries()).registries[0].host, "other.test");
  await api.deleteRegistry("other.test");
  await api.waitForBuild((await api.pullImage({ image })).id);
  assert.equal((await api.setImagePool({ min: 0, max: 1 }, { image })).max, 1);
  assert.equal((await api.listImages()).images[0].image, `${image}:latest`);
  await api.deleteImage({ image });
  assert.deepEqual((await api.listImages()).images, []);
}

async function callProjects() {
  const request = { files: ["c.yaml"], texts: { "c.yaml": "services: {a: {image: base}}" } };
  const { needs = [] } = await api.createProject(request);
  const { project } = await api.createProject({ ...request, inputs: { [needs[0].key]: { missing: true } } });
  assert.ok(project);
  assert.equal((await api.getProject(project.id)).services.a.project, project.id);
  await api.deleteProject(project.id);
}

async function callVolumes() {
  assert.equal((await api.createVolume({ name, size_mib: 8 })).size_mib, 8);
  assert.equal((await api.listVolumes()).volumes[0].name, name);
  assert.match((await api.writeVolumeFile(name, "kept", { path: "a/b", mode: "600" })).mode, /600$/);
  assert.equal(await text(api.readVolumeFile(name, { path: "a/b" })), "kept");
  assert.equal((await api.listVolumeFiles(name, { path: "/", depth: 2 })).files.length, 2);
  assert.ok((await api.getVolume(name)).used_bytes);
  await api.removeVolumeFile(name, { path: "a" });
  assert.deepEqual((await api.listVolumeFiles(name, { path: "/" })).files, []);
  await api.deleteVolume(name);
}

/** @param {string} id */
async function callCommands(id) {
  assert.equal((await api.runCommand(id, { shell: "echo hi" })).stdout, "hi\n");
  assert.equal(await exitCode(api.runCommandEvents(id, { shell: "exit 3" })), 3);

  const cat = await api.runCommand(id, { argv: ["cat"], open_stdin: true, background: true });
  await api.sendInput(id, cat.id, "a", { close: false });
  await api.sendInput(id, cat.id, "b", { close: true });
  assert.equal(await exitCode(api.attachCommand(id, cat.id)), 0);

  const sleeper = await api.runCommand(id, { shell: "sleep 1000", terminal: { cols: 9, rows: 9 }, background: true });
  await api.resizeTerminal(id, sleeper.id, { cols: 80, rows: 24 });
  await api.signalCommand(id, sleeper.id, { signal: "SIGKILL" });
  assert.equal(await exitCode(api.attachCommand(id, sleeper.id)), 137);
  assert.ok((await api.listCommands(id)).commands.some((each) => each.id === sleeper.id));
  assert.ok((await api.getMetrics(id, { since: new Date(0).toISOString() })).samples.length);
}

/** @param {string} id */
async function callFiles(id) {
  assert.equal((await api.makeDirectory(id, { path: "/tmp/d", user: "root" })).owner, "root");
  assert.equal((await api.writeFile(id, "text", { path: "/tmp/d/a", mode: "640" })).size, 4);
  assert.equal((await api.moveFile(id, { path: "/tmp/d/a", to: "/tmp/d/b" })).path, "/tmp/d/b");
  assert.match((await api.statFile(id, { path: "/tmp/d/b" })).mode, /640$/);
  assert.equal(await text(api.readFile(id, { path: "/tmp/d/b" })), "text");
  const saved = await api.createSnapshot(id);
  await api.writeArchive(id, api.readArchive(id, { path: "/tmp/d", exclude: ["x", "y"] }), { path: "/tmp/e" });
  const { changes } = await api.listFileChanges(id, { path: "/tmp/e", since: saved.id });
  assert.deepEqual(changes, [{ path: "/tmp/e/b", kind: "added" }]);
  await api.deleteSnapshot(saved.id);
  await api.removeFile(id, { path: "/tmp/d/b" });
  assert.deepEqual((await api.listFiles(id, { path: "/tmp/d", depth: 1 })).files, []);
}

/** @param {string} id */
async function callNetwork(id) {
  assert.deepEqual((await api.putSecret(name, { value: "hidden", hosts: ["a.test"] })).hosts, ["a.test"]);
  assert.equal((await api.listSecrets()).secrets[0].name, name);
  assert.equal(typeof (await api.resealSecrets()).count, "number");
  const upcoming = (await api.getWorkloadIdentity()).keys.at(-1);
  assert.equal((await api.rotateWorkloadIdentity()).keys.at(-2)?.id, upcoming?.id);
  await api.deleteSecret(name);

  assert.deepEqual((await api.setNetwork(id, { allow: ["c.test"] })).allow, ["c.test"]);
  assert.deepEqual((await api.editNetwork(id, { allow: ["a.test"] })).allow, ["a.test"]);
  assert.deepEqual((await api.allowHost(id, { host: "b.test" })).allow, ["a.test", "b.test"]);
  await api.runCommand(id, { shell: "curl http://refused.test" });
  assert.ok((await api.getEgressLog(id)).decisions.some((each) => each.target.includes("refused.test")));
  await eventually(async () => (await api.listRefusals({ sandbox: id })).refusals[0]);

  const events = api.runCommandEvents(id, { argv: ["python3", "-c", listener] });
  assert.deepEqual([(await events.next()).value.name, (await events.next()).value.name], ["start", "stdout"]);
  const socket = await api.dialPort(id, 7000);
  assert.equal(await exitCode(events), 0);
  socket.destroy();
  assert.match((await api.createPreview(id, { port: 7000 })).url, /^http/);
  await assert.rejects(api.openBrowser(id), /no browser/);
  await assert.rejects(api.getScreen(id).next(), /no browser/);
  await assert.rejects(api.useScreen(id, { actions: [{ type: "click" }] }), /no browser/);
}

/** @param {string} id */
async function callWebhooks(id) {
  const webhook = await api.createWebhook({ url: "https://hook.cdn.test/", events: ["sandbox.pause"] });
  assert.equal((await api.listWebhooks()).webhooks[0].id, webhook.id);
  assert.equal((await api.pauseSandbox(id)).state, "paused");
  assert.equal((await api.resumeSandbox(id)).state, "running");
  const failed = await eventually(async () => {
    const { deliveries } = await api.listDeliveries(webhook.id);
    return deliveries.find((each) => each.error);
  });
  assert.equal((await api.retryDelivery(webhook.id, failed.id)).subject, id);
  await api.deleteWebhook(webhook.id);
}

/** @param {string} id */
async function callLifecycle(id) {
  assert.equal((await api.updateSandbox(id, { on_timeout: "suspend" })).on_timeout, "suspend");
  const snapshot = await api.createSnapshot(id);
  assert.equal((await api.getSnapshot(snapshot.id)).sandbox, id);
  assert.equal((await api.listSnapshots({ sandbox: id })).snapshots[0].id, snapshot.id);
  assert.equal((await api.rollBackSandbox(id, { snapshot: snapshot.id })).state, "running");
  assert.equal((await api.updateSnapshot(snapshot.id, { metadata: { test: name } })).metadata?.test, name);
  assert.equal((await api.deleteSnapshots({ metadata: { test: name } })).deleted, 1);
  assert.equal((await api.suspendSandbox(id)).state, "suspended");
  assert.equal((await api.getSandbox(id)).state, "suspended");
  const [copy] = (await api.forkSandbox(id, { count: 1 })).sandboxes;
  await api.deleteSandbox(copy.id);

  const metadata = { test: name };
  assert.equal((await api.createSandboxes({ count: 1, sandbox: { metadata } })).sandboxes.length, 1);
  assert.equal((await api.listSandboxes({ metadata })).sandboxes.length, 2);
  assert.equal((await api.deleteSandboxes({ metadata })).deleted, 2);
}

/** @param {string} id */
async function callRecords(id) {
  const filter = { target: id, action: "sandbox.create" };
  const [created] = (await api.listAudit(filter)).entries;
  assert.equal(JSON.parse(await text(api.exportAudit(filter))).id, created.id);
  const events = api.followEvents({ last_event_id: "0" });
  assert.equal((await events.next()).value.name, "sandbox.create");
  await events.return(undefined);
  assert.ok((await api.getHistory(id)).entries.some((each) => each.event === "sandbox.create"));
  assert.ok((await api.getUsage({ since: created.time })).total.sandbox_seconds > 0);
  assert.match(await text(api.exportUsage({ group_by: "owner" })), /^,operator,/m);
  assert.ok(new Date((await api.getOverview()).since) < new Date(created.time));
}
