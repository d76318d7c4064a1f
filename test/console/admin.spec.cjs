const { test, expect, api, create, control, markup } = require("./fixtures.cjs");

test("a tenant is added, limited, used and acted as", async ({ page, person }) => {
  await person.signIn("admin");
  await person.complete("Add a tenant", { Path: "acme/ci", Sandboxes: "1" });
  await person.submit("Add a tenant", { Path: "acme/ci" });
  await expect(person.dialog.getByRole("alert")).toContainText("There is already a tenant");
  await page.keyboard.press("Escape");

  const network = { deny: ["kept.test"] };
  await api("PUT", "/tenants/acme/ci", { limits: { sandboxes: 1 }, network });
  await page.reload();
  await person.complete("Limits", { vCPUs: "4" }, person.row("acme/ci"));
  expect(await api("GET", "/tenants/acme/ci")).toMatchObject({ limits: { sandboxes: 1, vcpus: 4 }, network });

  await person.button("Act as", person.row("acme/ci")).click();
  await expect(person.main).toContainText("acting as the tenant acme/ci");
  await person.complete("Create a sandbox");
  await person.follow("Sandboxes");
  await person.submit("Create a sandbox");
  await expect(person.dialog.getByRole("alert")).toContainText("acme/ci");
  await page.keyboard.press("Escape");
  await person.button("Stop").click();
  await expect(person.main).not.toContainText("acting as");
  await person.follow("Administration");
  await expect(person.row("acme/ci")).toContainText("1 of 1");
  await person.follow("Usage");
  await expect(person.row("acme/ci")).toBeVisible();
  await person.filter({ From: "2020-01-01", To: "2020-01-31" });
  await expect(person.main).toContainText("No use in this period");
});

test("a key is shown once, is revoked, and is found in the audit log", async ({ page, person }) => {
  await person.signIn("admin/keys");
  await person.submit("Create a key", { Name: `ci ${markup}`, "Lifetime in days": "30" });
  const key = await person.dialog.getByLabel("The new key").inputValue();
  await person.button("Copy", person.dialog).click();
  await expect(person.button("Copied", person.dialog)).toBeVisible();
  await person.button("Close", person.dialog).click();
  const { id } = await api("GET", "/whoami", undefined, key);
  await expect(person.row(id)).toContainText(`ci ${markup}`);
  await person.complete("Revoke", {}, person.row(id));
  await expect(api("GET", "/whoami", undefined, key)).rejects.toThrow("unauthorized");

  await expect(api("DELETE", `/secrets/${encodeURIComponent(markup)}`)).rejects.toThrow();
  await person.follow("Audit log");
  await expect(person.row("onerror").first()).toContainText("denied");
  await person.filter({ Target: id });
  await page.reload();
  await expect(person.row("")).toHaveText([/key\.revoke/, /key\.create/]);
});

test("a secret is stored, replaced and deleted in its own tenant", async ({ page, person }) => {
  await api("PUT", "/tenants/vault", {});
  const { key } = await api("POST", "/keys", { role: "admin", tenant: "vault" });
  await person.signIn("admin/secrets", key);
  await person.complete("Add a secret", { Name: "TOKEN", Value: markup, Hosts: "a.test, b.test" });
  await expect(person.row("TOKEN")).toContainText("a.testb.test");
  expect(await page.content()).not.toContain("value=");
  await person.complete("Replace", { Value: "second" }, person.row("TOKEN"));
  const { secrets } = await api("GET", "/secrets", undefined, key);
  expect(secrets).toMatchObject([{ tenant: "vault", version: 2, hosts: ["a.test", "b.test"] }]);
  await person.complete("Delete", {}, person.row("TOKEN"));
  await expect(person.main).toContainText("No secrets");
});

test("a webhook's deliveries are listed and retried", async ({ page, person }) => {
  await person.signIn("admin/webhooks");
  await person.submit("Add a webhook", { URL: `http://203.0.113.11/hook?${markup}`, Events: "sandbox.create" });
  await expect(person.dialog.getByLabel("The signing secret")).toHaveValue(/^whsec_/);
  await page.keyboard.press("Escape");
  const { id } = await create();
  await person.row("203.0.113.11").getByRole("link").click();
  await expect(person.row(id)).toContainText("pending");
  await person.button("Retry").click();
  await expect(page.getByLabel("Messages")).toContainText("It is queued");
  await person.follow("Webhooks");
  await expect(person.row("203.0.113.11")).toContainText("failing");
  await person.complete("Delete");
  await expect(person.main).toContainText("No webhooks");
});

test("a host is drained and opened again, once it has an object store", async ({ page, person }) => {
  await person.signIn("admin/hosts");
  await expect(person.row("gvisor")).toContainText("A drain needs --object-store");
  await expect(person.button("Drain")).toBeHidden();
  await control("stop");
  await control("start-with-bucket");
  await person.complete("Drain");
  await expect(person.row("gvisor")).toContainText("draining");
  await person.follow("Overview");
  await expect(page.getByLabel("Needs attention")).toContainText("Every host is drained");
  await person.follow("Hosts");
  await person.button("Open again").click();
  await expect(person.row("gvisor")).toContainText("open");
  // With a bucket, the other tests' snapshots would first upload the base image.
  await control("stop");
  await control("start");
  await create();
});
