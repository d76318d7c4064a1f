import assert from "node:assert/strict";
import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { after, test } from "node:test";
import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import * as e2b from "e2b";

const { Sandbox, Secret, Template, Volume } = e2b;
assert.match(process.env.E2B_API_URL ?? "", /^http:\/\/127\.0\.0\.1:/, "only ever a local node");

// Each public method is wrapped, so that the last test can name any that was never called.
const uncalled = new Set();
/** @type {(label: string, owner: any) => void} */
function track(label, owner) {
  for (; owner !== Object.prototype && owner !== Function.prototype; owner = Object.getPrototypeOf(owner)) {
    for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(owner))) {
      if (typeof value !== "function" || name === "constructor" || value.tracked) continue;
      uncalled.add(`${label}.${name}`);
      owner[name] = Object.assign(
        /** @type {(this: unknown, ...args: unknown[]) => unknown} */
        function (...args) {
          uncalled.delete(`${label}.${name}`);
          return value.apply(this, args);
        },
        { tracked: true },
      );
    }
  }
}
const box = await Sandbox.create({ envs: { A: "b" }, timeoutMs: 600_000 });
after(() => box.kill());
for (const [label, owner] of Object.entries({ Sandbox, Secret, Template, Volume })) track(label, owner);
const parts = { commands: box.commands, files: box.files, pty: box.pty, git: box.git };
for (const [label, part] of Object.entries(parts)) track(label, Object.getPrototypeOf(part));
// These are private in the SDK's types.
for (const name of ["getRemoteUrl", "resolveRemoteName", "withRemoteCredentials"]) uncalled.delete(`git.${name}`);
track("sandbox", Sandbox.prototype);
track("volume", Volume.prototype);

/** @param {() => boolean | Promise<boolean>} holds */
async function until(holds) {
  for (let i = 0; !(await holds()); i++) {
    assert.ok(i < 300, "timed out");
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
}

test("lifecycle", async () => {
  const sandbox = await Sandbox.create({ metadata: { "a b": "c&d" } });
  await sandbox.setTimeout(500_000);
  assert.deepEqual((await sandbox.getInfo()).metadata, { "a b": "c&d" });
  assert.equal((await Sandbox.getFullInfo(sandbox.sandboxId)).state, "running");
  const [listed] = await Sandbox.list({ query: { metadata: { "a b": "c&d" } } }).nextItems();
  assert.equal(listed.sandboxId, sandbox.sandboxId);
  assert.ok((await sandbox.getMetrics())[0].memTotal > 0);
  await sandbox.files.write("state", "kept");
  const cut = assert.rejects((await sandbox.commands.run("sleep 999", { background: true })).wait(), e2b.TimeoutError);
  assert.equal(await sandbox.betaPause(), true);
  assert.equal(await sandbox.pause(), false);
  await cut;
  assert.equal(await sandbox.isRunning(), false);
  await sandbox.connect();
  const [fork] = await (await Sandbox.connect(sandbox.sandboxId)).fork();
  if (fork instanceof Error) throw fork;
  const { snapshotId } = await sandbox.createSnapshot({ name: "js-snapshot" });
  assert.equal((await sandbox.listSnapshots().nextItems())[0].snapshotId, snapshotId);
  for (const copy of [fork, await Sandbox.create(snapshotId), sandbox]) {
    assert.equal(await copy.files.read("state"), "kept");
    await copy.kill();
  }
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
  await assert.rejects(Sandbox.connect(sandbox.sandboxId), e2b.SandboxNotFoundError);
  await assert.rejects(Sandbox.create({ apiKey: `e2b_${"0".repeat(40)}` }), e2b.AuthenticationError);
  await assert.rejects(Sandbox.create({ mcp: { exa: { apiKey: "unused" } } }), /does not support/);
  await assert.rejects(box.getMcpToken(), e2b.FileNotFoundError);
  assert.ok(box.getMcpUrl().includes(box.getHost(50005)));
});

test("commands and terminals", async () => {
  const { commands, pty } = box;
  assert.equal((await commands.run(String.raw`printf "$A\xe2"; sleep 0.2; printf '\x82\xac'`)).stdout, "b€");
  await assert.rejects(commands.run("exit 3"), { name: "CommandExitError", exitCode: 3 });
  await assert.rejects(commands.run("sleep 999", { timeoutMs: 500 }), e2b.TimeoutError);
  const cat = await commands.run("cat", { background: true, stdin: true });
  await cat.disconnect();
  const again = await commands.connect(cat.pid);
  assert.ok((await commands.list()).some((p) => p.pid === cat.pid));
  await commands.sendStdin(cat.pid, "input");
  await commands.closeStdin(cat.pid);
  assert.equal((await again.wait()).stdout, "input");
  assert.equal(await commands.kill(cat.pid), false);

  let screen = "";
  const shell = await pty.create({ cols: 80, rows: 24, onData() {} });
  await pty.connect(shell.pid, {
    onData(data) {
      screen += Buffer.from(data);
    },
  });
  await pty.resize(shell.pid, { cols: 111, rows: 33 });
  await pty.sendInput(shell.pid, Buffer.from("stty size\n"));
  await until(() => screen.includes("33 111"));
  assert.equal(await pty.kill(shell.pid), true);
});

test("files", async () => {
  const { files } = box;
  /** @type {e2b.FilesystemEvent[]} */
  const events = [];
  assert.equal(await files.makeDir("dir"), true);
  const watcher = await files.watchDir("dir", (event) => void events.push(event), { includeEntry: true });
  await files.writeFiles([
    { path: "dir/ü b", data: "" },
    { path: "dir/large", data: new ArrayBuffer(8 << 20) },
  ]);
  await until(() => events.some((e) => e.type === "write" && e.entry?.size === 8 << 20));
  await watcher.stop();
  assert.equal((await files.read("dir/large", { format: "bytes" })).length, 8 << 20);
  await files.write("dir/zipped", "text", { gzip: true, metadata: { by: "js" } });
  assert.deepEqual((await files.getInfo((await files.rename("dir/zipped", "dir/moved")).path)).metadata, { by: "js" });
  assert.deepEqual(
    (await files.list("dir")).map((e) => e.name),
    ["large", "moved", "ü b"],
  );
  await files.remove("dir");
  assert.equal(await files.exists("dir"), false);
  await assert.rejects(files.read("dir/moved"), e2b.FileNotFoundError);
  await fetch(await box.uploadUrl("signed"), { method: "POST", body: "by URL" });
  assert.equal(await (await fetch(await box.downloadUrl("signed", { useSignatureExpiration: 60 }))).text(), "by URL");
});

test("git", async () => {
  const { git } = box;
  await git.configureUser("Test", "test@example.com");
  await git.init("origin.git", { bare: true, initialBranch: "main" });
  await git.clone("/home/user/origin.git", { path: "repo" });
  await git.createBranch("repo", "main");
  await box.files.write("repo/file", "one");
  await git.add("repo");
  await git.commit("repo", "one");
  const origin = await git.remoteGet("repo", "origin");
  assert.ok(origin);
  await git.remoteAdd("repo", "spare", origin);
  await git.push("repo", { remote: "spare", branch: "main" });
  await git.pull("repo");
  await git.createBranch("repo", "side");
  await git.checkoutBranch("repo", "main");
  await git.deleteBranch("repo", "side");
  await git.restore("repo", { paths: ["file"] });
  await git.reset("repo", { mode: "hard" });
  assert.deepEqual([(await git.status("repo")).isClean, (await git.branches("repo")).branches], [true, ["main"]]);
  await git.dangerouslyAuthenticate({ username: "name", password: "word", host: "git.test" });
  await git.setConfig("a.b", "c");
  assert.equal(await git.getConfig("a.b"), "c");
});

test("secrets and the network", async () => {
  await Secret.create("js-key", "first");
  await Secret.update("js-key", "second-value");
  assert.equal((await Secret.getInfo("js-key")).version, 2);
  assert.ok((await Secret.list().nextItems()).some((s) => s.name === "js-key"));
  const rules = { "api.cdn.test": [{ transform: { headers: { Authorization: Secret.fill("js-key") } } }] };
  await box.updateNetwork({ allowOut: ["api.cdn.test"], denyOut: [e2b.ALL_TRAFFIC], rules });
  const fetched = await box.commands.run("curl -s https://api.cdn.test https://other.cdn.test");
  assert.match(fetched.stdout, /^\[\*{12}\]Hearth refused/);
  await Secret.destroy("js-key");
  assert.equal(await Secret.exists("js-key"), false);
  const iam = { tokens: { a: Secret.iamToken({ audience: "a", tokenType: "JWT-SVID" }) } };
  /** @param {{iam: {tokens: Record<string, string>}}} context */
  const transform = (context) => ({ headers: { Authorization: context.iam.tokens.a } });
  const identified = await Sandbox.create({ iam, network: { rules: { "api.cdn.test": [{ transform }] } } });
  assert.match((await identified.commands.run("curl -s https://api.cdn.test")).stdout, /^\[\*{500,}\]$/);
  await identified.kill();
});

test("volumes", async () => {
  const { volumeId } = await Volume.create("js-data");
  const volume = await Volume.connect(volumeId);
  assert.deepEqual([(await Volume.getInfo(volumeId)).name, (await Volume.list()).length], ["js-data", 1]);
  await volume.makeDir("/a");
  await volume.writeFile("/a/f", "text");
  await volume.updateMetadata("/a/f", { mode: 0o600 });
  assert.equal(await volume.readFile("/a/f"), "text");
  assert.equal((await volume.getInfo("/a/f")).mode, 0o600);
  assert.equal((await volume.list("/a")).length, 1);
  await volume.remove("/a");
  assert.equal(await volume.exists("/a"), false);
  assert.equal(await Volume.destroy(volumeId), true);
});

test("templates", async () => {
  const fileContextPath = mkdtempSync(`${tmpdir()}/context`);
  writeFileSync(`${fileContextPath}/file`, "copied");
  const template = Template({ fileContextPath }).fromImage("registry.cdn.test/busybox:1").copy("file", "/file");
  assert.match(Template.toDockerfile(template) + (await Template.toJSON(template)), /COPY.*filesHash/s);
  const built = await Template.build(template, "js:v1", { memoryMB: 128 });
  await Template.assignTags("js:v1", "default");
  await Template.removeTags("js", "v1");
  assert.deepEqual(
    (await Template.getTags(built.templateId)).map((t) => t.tag),
    ["default"],
  );
  assert.deepEqual([await Template.exists("js"), await Template.aliasExists("none")], [true, false]);
  const sandbox = await Sandbox.create("js");
  assert.equal(await sandbox.files.read("/file"), "copied");
  await sandbox.kill();
  const failing = await Template.buildInBackground(Template().fromTemplate("js").runCmd("exit 3"), "failing");
  await until(async () => (await Template.getBuildStatus(failing)).status === "error");
  await Sandbox.deleteSnapshot("js");
});

test("the code interpreter", async () => {
  const sandbox = await Interpreter.create({ requestTimeoutMs: 300_000 });
  await sandbox.runCode("x = 20");
  assert.equal((await sandbox.runCode("x + 22")).text, "42");
  assert.equal((await sandbox.runCode("y", { context: await sandbox.createCodeContext() })).error?.name, "NameError");
  await sandbox.kill();
});

test("every public method has been called", () => assert.deepEqual([...uncalled], []));
