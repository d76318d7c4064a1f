const { test, expect, api, create, run } = require("./fixtures.cjs");

/** Gives each screen something to show, and returns the screens' paths. */
async function populate() {
  const webhook = await api("POST", "/webhooks", { url: "http://203.0.113.11/events" });
  await api("PUT", "/secrets/GITHUB", { value: "token", hosts: ["api.github.com"] });
  await api("POST", "/volumes", { name: "datasets", size_mib: 64 });
  const build = await api("POST", "/templates", { name: "api:v3", dockerfile: `FROM ${process.env.IMAGE}\nRUN ls /` });
  const { id } = await create({ metadata: { task: "fix-login", agent: "reviewer" }, network: { allow: ["pypi.org"] } });
  await create({ metadata: { task: "a-long-value-".repeat(12) } });
  await run(id, "mkdir src && echo 'print(sum(range(9999999)))' > main.py && python3 main.py");
  await run(id, "curl -sf https://files.console.test/model.bin");
  await api("POST", `/sandboxes/${id}/snapshots`, { name: "before-tests", metadata: { run: "7" } });
  const below = (base, names) => names.split(" ").map((name) => `${base}/${name}`);
  return [
    ...["", "sandboxes", `sandboxes/${id}`, "egress", "templates", "admin"],
    ...below(`sandboxes/${id}`, "terminal files egress snapshots"),
    ...below("templates", `builds builds/${build.id} pools images registries snapshots volumes`),
    ...below("admin", `usage keys secrets webhooks webhooks/${webhook.id} audit hosts`),
  ];
}

test("every screen fits both widths, and passes axe in both themes", async ({ page, person }) => {
  const paths = await populate();
  await page.goto("./");
  await expect(page.getByLabel("API key")).toBeVisible();
  await person.look("signin");
  for (const path of paths) {
    await person.signIn(path);
    await expect(page.getByText("Loading…")).toHaveCount(0);
    await expect(page.getByRole("alert")).toHaveCount(0);
    await person.look(path.replace(/[a-z2-7]{20}/, "one").replaceAll("/", "-") || "overview");
  }
  await person.follow("Sandboxes");
  await person.button("Create a sandbox").click();
  await person.look("dialog");
});
