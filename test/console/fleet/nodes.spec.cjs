const { test, expect, api, create, run } = require("../fixtures.cjs");

test("a drain moves a sandbox, whose terminal goes on", async ({ page, person }) => {
  const { id, host } = await create();
  await person.signIn(`sandboxes/${id}/terminal`);
  await expect(person.terminal).toContainText(/[$#] /);
  await person.type("kept=$((6 * 7)); echo set-$kept | tee said");
  await expect(person.terminal).toContainText("set-42");
  await person.follow("Administration");
  await person.follow("Hosts");
  await person.complete("Drain", {}, person.row(host));
  await expect(page.getByLabel("Messages")).toContainText("1 sandbox moved away");
  await expect(person.row(host)).toContainText("draining");
  await person.look("hosts-drained");

  const moved = await api("GET", `/sandboxes/${id}`);
  expect(moved.state).toBe("running");
  expect(moved.host).not.toBe(host);
  expect(await run(id, "cat said")).toBe("set-42");
  await page.goto(`./sandboxes/${id}/terminal`);
  await expect(person.terminal).toContainText("set-42");
  await person.type("echo still-$kept");
  await expect(person.terminal).toContainText("still-42");
  await api("DELETE", `/hosts/${host}/drain`);
});

test("a key that is revoked on one API node is signed out on the other", async ({ page, person }) => {
  const { id, key } = await api("POST", "/keys", { role: "user" });
  const other = await page.context().newPage();
  await other.goto(`${process.env.OTHER_NODE}/console/sandboxes#key=${key}`);
  await expect(other.getByRole("heading", { name: "Sandboxes" })).toBeVisible();
  await expect(other.getByRole("button", { name: "Sign out" })).toBeVisible();
  await person.signIn("admin/keys");
  await person.complete("Revoke", {}, person.row(id));
  await expect(other.getByRole("alert")).toContainText("signed out");
  await expect(other.getByRole("button", { name: "Continue with single sign-on" })).toBeHidden();
});
