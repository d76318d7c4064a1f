const { readFileSync } = require("node:fs");
const { test, expect, api, markup } = require("./fixtures.cjs");

/** Makes a tenant, and returns the keys of its admin and of two members. */
async function team(tenant) {
  await api("PUT", `/tenants/${tenant}`, {});
  const keyOf = async (role, owner) => (await api("POST", "/keys", { tenant, role, owner })).key;
  return [await keyOf("admin", "lead"), await keyOf("member", "first"), await keyOf("member", "second")];
}

test("a member sees its own, and an admin finds by owner", async ({ page, person }) => {
  const [admin, first, second] = await team("owners");
  const own = await api("POST", "/sandboxes", {}, first);
  const colleagues = await api("POST", "/sandboxes", {}, second);
  await person.signIn("sandboxes", first);
  await expect(person.row("")).toHaveText([new RegExp(own.id)]);
  await page.goto(`./sandboxes/${colleagues.id}`);
  await expect(person.main).toContainText("There is no such sandbox");
  await page.goto("./templates");
  await expect(person.row("base")).toBeVisible();
  await expect(person.button("Build a template")).toBeHidden();
  await page.goto("./admin/secrets");
  await person.complete("Add a secret", { Name: "MINE", Value: "value" });
  await expect(person.row("MINE")).toContainText("first");

  await person.signIn("admin/secrets", second);
  await expect(person.button("Add a secret")).toBeVisible();
  await expect(page.getByText("Loading…")).toHaveCount(0);
  await expect(person.row("MINE")).toBeHidden();
  await person.signIn("sandboxes", admin);
  await person.filter({ Owner: "second" });
  await expect(person.row("")).toHaveText([new RegExp(colleagues.id)]);
});

test("an ended sandbox is found by its metadata, with who or what ended it", async ({ page, person }) => {
  const [admin, first] = await team("endings");
  const deleted = await api("POST", "/sandboxes", { metadata: { task: "a" } }, first);
  const expired = await api("POST", "/sandboxes", { metadata: { task: "b" }, timeout_seconds: 1 }, first);
  await api("DELETE", `/sandboxes/${deleted.id}`, undefined, admin);
  await person.signIn("sandboxes", admin);
  await page.getByLabel("State").selectOption("ended");
  await expect(person.row(expired.id)).toContainText(/timeout/i);
  await person.look("ended");
  await person.filter({ Metadata: "task=a" });
  await expect(person.row("")).toHaveText([/first.*lead/]);
  await person.follow(deleted.id);
  await expect(person.main).toContainText("Ended bylead");
  await expect(person.row("sandbox.delete")).toBeVisible();
  await person.look("ended-one");
});

test("snapshots are labelled, kept for a time, and deleted together", async ({ person }) => {
  const [admin] = await team("tidy");
  const { id } = await api("POST", "/sandboxes", {}, admin);
  const old = await api("POST", `/sandboxes/${id}/snapshots`, {}, admin);
  await person.signIn("admin", admin);
  await person.button("Retention").click();
  await person.fill(person.dialog, { "Days to keep snapshots": "7" });
  await person.look("retention");
  await person.button("Save", person.dialog).click();
  await expect(person.main).toContainText("snapshots for 7 d");

  await person.signIn(`sandboxes/${id}/snapshots`, admin);
  await person.complete("Snapshot", { Metadata: "run=1" });
  await person.complete("Snapshot", { Metadata: "run=2", "Days to keep it": "3" });
  await expect(person.row("")).toHaveText([/run=2.*in 3d/, /run=1.*in 7d/, /^(?!.*in \d)/]);
  await person.complete("Edit", { Metadata: "run=1" }, person.row("run=2"));
  await person.filter({ "With the metadata": "run=1" });
  await expect(person.row("")).toHaveText([/in 3d/, /in 7d/]);
  await person.look("snapshots-matching");
  await person.complete("Delete all that match");
  await expect(person.main).toContainText("No snapshot matches");
  expect((await api("GET", "/snapshots", undefined, admin)).snapshots).toMatchObject([{ id: old.id }]);
  await api("DELETE", `/snapshots/${old.id}`);
});

test("usage is grouped, and saved as CSV in which text stays text", async ({ page, person }) => {
  const [admin, first, second] = await team("usage");
  await api("POST", "/sandboxes", { metadata: { job: "=1+1" } }, first);
  await api("POST", "/sandboxes", { metadata: { job: markup } }, second);
  await person.signIn("admin/usage", admin);
  await person.filter({ "Group by": "owner" });
  await expect(person.row("")).toHaveText([/^first/, /^second/, /^Total/]);
  await person.look("usage-grouped");
  await person.filter({ "Group by": "job" });
  await expect(person.row(markup)).toBeVisible();
  const saved = page.waitForEvent("download");
  await person.button("Download as CSV").click();
  expect(readFileSync(await (await saved).path(), "utf8")).toContain("\nusage,'=1+1,");
});
