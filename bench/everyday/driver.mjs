// Does the jobs of the everyday benchmark with the TypeScript SDK. drivers.go describes the conversation.
import { closeSync, createReadStream, openSync, writeFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { createInterface } from "node:readline";
import { Project, Sandbox } from "hearth-sandbox";

/** @typedef {Record<"feature" | "sandbox" | "local" | "remote" | "snapshot" | "name", string>} Job */

const echo = ["/bin/echo", "hello"];

/** @type {Record<string, (sandbox: Sandbox, job: Job) => Promise<unknown>>} */
const features = {
  async run() {
    const sandbox = await Sandbox.create();
    await sandbox.run(echo, { check: true });
    await sandbox.delete();
  },
  exec: (sandbox) => sandbox.run(echo, { check: true }),
  upload: (sandbox, job) => sandbox.files.write(job.remote, createReadStream(job.local)),
  stdin: (sandbox, job) =>
    sandbox.run(["sh", "-c", 'cat >"$0"', job.remote], { stdin: createReadStream(job.local), check: true }),
  download: (sandbox, job) => writeFile(job.local, sandbox.files.stream(job.remote)),
  async stdout(sandbox, job) {
    const file = openSync(job.local, "w");
    await sandbox.run(["cat", job.remote], { onStdout: (text) => writeFileSync(file, text), maxOutput: 0 });
    closeSync(file);
  },
  upload_dir: (sandbox, job) => sandbox.files.uploadDir(job.local, job.remote),
  download_dir: (sandbox, job) => sandbox.files.downloadDir(job.remote, job.local),
  list: (sandbox, job) => sandbox.files.list(job.remote, { depth: 100 }),
  snapshot: (sandbox) => sandbox.snapshot(),
  async suspend_resume(sandbox) {
    await sandbox.suspend();
    await sandbox.resume();
  },
  fork: (sandbox) => sandbox.fork(),
  rollback: (sandbox, job) => sandbox.rollback(job.snapshot),
  changes: (sandbox, job) => sandbox.files.changes(job.remote, { since: job.snapshot }),
  browser: (sandbox) => sandbox.browser(),
  screenshot: (sandbox) => sandbox.screenshot(),
  click: (sandbox) => sandbox.act({ type: "click", x: 600, y: 400 }),
  async compose(_, job) {
    const project = await Project.create(job.local);
    await project.services.main.run(["curl", "-fsS", "web:8000"], { check: true });
    await project.delete();
  },
  async credentials({ client, id }, job) {
    await client.putSecret(job.name, { value: "token", hosts: ["git.test"] });
    const basic = { username: "git", password: `\${secret:${job.name}}` };
    await client.setNetwork(id, { credentials: [{ host: "git.test", basic }] });
  },
  async entrypoint(_, job) {
    const sandbox = await Sandbox.create({ template: job.name, entrypoint: true });
    await sandbox.delete();
  },
};

/** @type {Record<string, Sandbox>} */
const sandboxes = {};
console.log(Object.keys(features).join(" "));
for await (const line of createInterface(process.stdin)) {
  /** @type {Job} */
  const job = JSON.parse(line);
  try {
    sandboxes[job.sandbox] ??= await Sandbox.get(job.sandbox);
    await features[job.feature](sandboxes[job.sandbox], job);
    console.log();
  } catch (error) {
    console.log(JSON.stringify(String(error)));
  }
}
