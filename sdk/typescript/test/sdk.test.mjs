// These tests need a node, so `make test-clients` runs them. TestClients* in test/e2e sets their variables.
import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import * as hearth from "hearth-sandbox";

const { Client, Sandbox } = hearth;
const { HEARTH_URL, HEARTH_API_KEY: apiKey, RELAY_URL, PROXY_URL } = process.env;
const greeter =
  "import socket; s = socket.create_server(('127.0.0.1', 7000)); print(flush=True); s.accept()[0].send(b'hi')";

/** @param {string} url @returns {Promise<any>} */
const getJSON = async (url) => (await fetch(url)).json();
/** Gives each of the relay's next requests a fault, and forgets the earlier ones. @param {string[]} faults */
const plan = (...faults) => fetch(`${RELAY_URL}/plan?faults=${faults}`);
/** @returns {Promise<{key: string, seconds: number, connection: string}[]>} */
const seen = () => getJSON(`${RELAY_URL}/seen`);

/**
 * @param {import("node:test").TestContext} t
 * @param {Parameters<typeof Sandbox.create>} args
 */
async function create(t, ...args) {
  const sandbox = await Sandbox.create(...args);
  t.after(() => sandbox[Symbol.asyncDispose]());
  return sandbox;
}

test("every route has a method", async () => {
  const { paths } = await getJSON(`${HEARTH_URL}/openapi.json`);
  const names = Object.values(paths).flatMap((methods) => Object.values(methods).map((each) => each.operationId));
  const missing = names.filter((name) => !(name in Client.prototype));
  assert.ok(names.length > 70);
  assert.deepEqual(missing, []);
});

test("commands", async (t) => {
  const sandbox = await create(t, { env: { A: "1" } });
  let result = await sandbox.run("echo $A $B; pwd >&2; exit 3", { env: { B: "2" }, cwd: "/tmp" });
  assert.deepEqual([result.stdout, result.stderr, result.exit_code], ["1 2\n", "/tmp\n", 3]);

  let streamed = "";
  await sandbox.run("printf '\\303'; sleep 0.1; printf '\\251'", { onStdout: (piece) => (streamed += piece) });
  assert.equal(streamed, "é");

  const data = randomBytes(3 << 20);
  for (const stdin of [data, Readable.from([data])]) {
    assert.ok((await sandbox.run(["cat"], { stdin })).stdout_bytes.equals(data));
  }
  assert.equal((await sandbox.run(["head", "-c1"], { stdin: data })).stdout_bytes.length, 1);
  result = await sandbox.run(["cat"], { stdin: "abcéf", maxOutput: 4 });
  assert.deepEqual([result.stdout, result.truncated], ["abc", true]);

  await assert.rejects(sandbox.run("sleep 60", { timeout_seconds: 0.1, check: true }), hearth.CommandError);
  const stop = new AbortController();
  const aborted = sandbox.run("echo; sleep 600", { signal: stop.signal, onStdout: () => stop.abort() });
  await assert.rejects(aborted, { name: "AbortError" });
  const { commands } = await sandbox.client.listCommands(sandbox.id);
  assert.equal((await sandbox.attach(commands[commands.length - 1].id).wait()).exit_code, 137);

  const shell = await sandbox.terminal();
  await shell.resize(111, 33);
  await shell.write("stty size; exit 4\n");
  result = await shell.wait();
  assert.deepEqual([result.stdout.includes("33 111"), result.exit_code], [true, 4]);

  await sandbox[Symbol.asyncDispose]();
  await assert.rejects(sandbox.refresh(), { name: "NotFoundError", code: "sandbox_not_found", status: 404 });
});

test("files and ports", async (t) => {
  const sandbox = await create(t);
  const { files } = sandbox;
  const name = "a b/é?#%.txt";
  const written = await files.write(name, "é", { mode: 0o600 });
  assert.deepEqual([written.path, written.mode, written.size], [`/home/user/${name}`, "0600", 2]);
  await files.move(name, "a b/c");
  assert.deepEqual([await files.readText("a b/c"), await files.exists(name)], ["é", false]);
  assert.equal((await files.list("a b"))[0].path, "/home/user/a b/c");
  await files.remove("a b");
  await assert.rejects(files.readBytes("a b/c"), hearth.NotFoundError);

  await assert.rejects(sandbox.dial(7000), { code: "port_closed" });
  assert.ok((await sandbox.preview(7000, { expires_seconds: 60 })).url.startsWith(`http://7000-${sandbox.id}.`));
  const server = await sandbox.start(["python", "-c", greeter]);
  for await (const _ of server) break;
  assert.equal(await text((await sandbox.dial(7000)).end()), "hi");
});

test("lifecycle", async (t) => {
  const metadata = { test: randomUUID() };
  const sandbox = await create(t, { metadata });
  await sandbox.files.write("state", "saved");
  const snapshot = await sandbox.snapshot();
  await sandbox.files.write("state", "changed");
  const [copy] = await sandbox.fork();
  await sandbox.rollback(snapshot);
  assert.deepEqual([await sandbox.files.readText("state"), await copy.files.readText("state")], ["saved", "changed"]);
  await copy.delete();
  await sandbox.client.deleteSnapshot(snapshot.id);
  await sandbox.pause();
  const listed = [];
  for await (const each of Sandbox.list({ metadata })) listed.push([each.id, each.info.state]);
  assert.deepEqual(listed, [[sandbox.id, "paused"]]);
  await assert.rejects(sandbox.run("true"), hearth.ConflictError);
  for await (const event of sandbox.client.events({ after: 0 })) {
    if (event.sandbox !== sandbox.id) continue;
    assert.equal(event.type, "sandbox.create");
    break;
  }
});

test("batches", async (t) => {
  const metadata = { test: randomUUID() };
  const bystander = await create(t, { metadata });
  const listed = async () => (await bystander.client.listSandboxes({ metadata })).sandboxes.map((each) => each.id);
  const batch = await Sandbox.batch(2, { metadata, env: { A: "1" } });
  const outputs = await Promise.all(batch.map(async (each) => (await each.run("echo $A")).stdout));
  assert.deepEqual([outputs, (await listed()).length], [["1\n", "1\n"], 3]);
  await batch[Symbol.asyncDispose]();
  assert.deepEqual(await listed(), [bystander.id]);
});

test("builds", async (t) => {
  const folder = await mkdtemp(join(tmpdir(), "context"));
  t.after(() => rm(folder, { recursive: true }));
  const contents = {
    ...Object.fromEntries(["@kept", ".env", "logs/a.log", "logs/keep.log", "src/x.pyc"].map((name) => [name, name])),
    ".dockerignore": "\ufeff.*\r\n/logs/\r\n!logs/keep.log\r\n**/*.py[cd]\r\nDockerfile",
    Dockerfile: "FROM base\nCOPY . /app\nRUN cd /app; echo $(find . -type f | sort); false\n",
  };
  for (const [name, content] of Object.entries(contents)) {
    await mkdir(dirname(join(folder, name)), { recursive: true });
    await writeFile(join(folder, name), content);
  }
  const log = /** @type {string[]} */ ([]);
  const client = new Client();
  const failing = client.build({ name: "failing", from: "base" }, { folder, onLog: (line) => log.push(line) });
  await assert.rejects(failing, hearth.BuildError);
  assert.ok(log.includes("./@kept ./logs/keep.log"), log.join("\n"));
  await writeFile(join(folder, "Dockerfile.dockerignore"), "*\n!.env");
  const withOwnIgnoreFile = client.build({ name: "failing" }, { folder, onLog: (line) => log.push(line) });
  await assert.rejects(withOwnIgnoreFile, hearth.BuildError);
  assert.ok(log.includes("./.env"), log.join("\n"));
  await assert.rejects(client.build({ name: "failing", context: "an-upload" }, { folder }), /not both/);
  assert.equal((await client.build({ name: "typescript-sdk", from: "base" })).status, "ready");
  await client.deleteTemplate("typescript-sdk");
});

test("only what is safe is repeated", async (t) => {
  const metadata = { test: randomUUID() };
  const client = new Client({ url: RELAY_URL, apiKey });
  await plan("busy", "lose");
  const sandbox = await create(t, { metadata }, { client });
  const [busy, lost, answered] = await seen();
  assert.ok(busy.key && busy.key === lost.key && lost.key === answered.key);
  assert.ok(lost.seconds - busy.seconds >= 1, "Retry-After");
  assert.equal((await client.listSandboxes({ metadata })).sandboxes.length, 1);

  await plan("lose");
  await assert.rejects(sandbox.run("true"), hearth.TransportError);
  assert.equal((await seen()).length, 1);

  await plan("cut", "cut");
  const { stdout } = await sandbox.run("seq 200000");
  assert.ok(stdout === Array.from({ length: 200000 }, (_, n) => `${n + 1}\n`).join(""));
  assert.equal((await seen()).length, 3);

  await sandbox.files.write("big", Buffer.alloc(1 << 20));
  await plan("cut");
  await assert.rejects(sandbox.files.readBytes("big"), hearth.TransportError);

  await plan();
  for (let i = 0; i < 5; i++) {
    await sandbox.run("echo");
    await sandbox.refresh();
  }
  // undici frees a connection one turn of the loop after its reply, so calls in a row alternate between two.
  assert.ok(new Set((await seen()).map((request) => request.connection)).size <= 2);
});

test("proxy variables", async (t) => {
  process.env.http_proxy = PROXY_URL;
  const client = new Client({ url: "http://hearth.test", apiKey }); // only the proxy knows this name
  const sandbox = await create(t, {}, { client });
  assert.equal((await sandbox.run("echo hi")).stdout, "hi\n");
  await assert.rejects(sandbox.dial(7000), { code: "port_closed" });
  assert.ok((await new Client().getVersion()).version, "loopback is reached directly");
});

test("only Hearth can say that a sandbox is gone", async (t) => {
  const sandbox = await create(t);
  const client = new Client({ url: `${RELAY_URL}/wrong`, apiKey });
  await assert.rejects(new Sandbox(sandbox.info, client).delete(), hearth.NotFoundError);
  await sandbox.delete();
});

test("keys", async () => {
  assert.throws(() => new Client({ url: RELAY_URL }), /apiKey/);
  await assert.rejects(new Client({ apiKey: "hearth_wrong" }).getVersion(), hearth.AuthenticationError);
});

test("a Compose project", async (t) => {
  const root = await mkdtemp(join(tmpdir(), "project"));
  t.after(() => rm(root, { recursive: true }));
  process.env.PORT = "8000";
  const files = {
    "task/compose.yaml": `
      services:
        main: {build: ., environment: [PORT], volumes: [../shared.txt:/note]}
        web: {image: base, command: "python3 -m http.server -d /site $PORT", volumes: [./site:/site]}`,
    "task/Dockerfile": "FROM base\nCOPY . /app",
    "task/.dockerignore": "*\n!site",
    "task/site/index.html": "hello",
    "shared.txt": randomUUID(),
  };
  for (const [name, content] of Object.entries(files)) {
    await mkdir(dirname(join(root, name)), { recursive: true });
    await writeFile(join(root, name), content);
  }
  const folder = join(root, "task");
  await assert.rejects(hearth.Project.create(folder), /shared.txt, which is outside/);

  let log = "";
  await hearth.Project.build(folder, {}, { root, onLog: (line) => (log += line) });
  assert.match(log, /COPY/);
  const project = await hearth.Project.create(folder, {}, { root, onLog: assert.fail });
  t.after(() => project[Symbol.asyncDispose]());
  const { main } = (await hearth.Project.get(project.id)).services;
  const result = await main.run("ls /app; curl -s web:$PORT; cat /note");
  assert.equal(result.stdout, `site\nhello${files["shared.txt"]}`);
  await project.delete();
  await assert.rejects(main.refresh(), hearth.NotFoundError);
});
