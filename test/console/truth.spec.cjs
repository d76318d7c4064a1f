const { test, expect, api, create, run, server, operatorKey } = require("./fixtures.cjs");

test("times run, and an expiry that is near warns", async ({ page, person }) => {
  const { id } = await create({ timeout_seconds: 600 });
  await page.clock.install();
  await person.signIn(`sandboxes/${id}`);
  await expect(person.main).toContainText("in 10m");
  await expect(page.getByText("about to be deleted")).toBeHidden();
  await page.clock.fastForward("08:30");
  await expect(page.getByText("about to be deleted")).toBeVisible();
  await expect(person.main).toContainText(/Expiresin (1m|\d+s)/);
});

test("Size changes the pool of its own row, and is offered only where it can work", async ({ page, person }) => {
  await api("PUT", "/tenants/pooled", {});
  const { key } = await api("POST", "/keys", { role: "user", tenant: "pooled" });
  const createAs = (request) => api("POST", "/sandboxes", { memory_mib: 128, ...request }, key);
  let sandbox;
  for (let count = 0; count < 3; count++) sandbox = await createAs({ image: process.env.IMAGE, vcpus: 2 });
  const snapshot = await api("POST", `/sandboxes/${sandbox.id}/snapshots`, { name: "saved" }, key);
  await api("POST", "/sandboxes", { template: snapshot.id }, key);
  await person.signIn("");
  await expect(page.getByLabel("Needs attention")).toContainText(/no pool of \S+ in pooled, so \d of 3 creates waited/);
  await expect(person.row(snapshot.id)).toContainText("no pool");
  await expect(person.button("Size", person.row(snapshot.id))).toBeHidden();
  const row = person.row(process.env.IMAGE).filter({ hasText: "pooled" });
  await person.complete("Size", { "At least": "1" }, row);
  const ofImages = async () => (await api("GET", "/pools")).pools.filter((pool) => pool.image);
  expect(await ofImages()).toMatchObject([{ tenant: "pooled", min: 1, vcpus: 2 }]);
  await expect(page.getByLabel("Needs attention")).not.toContainText("in pooled");
  await person.complete("Size", { "At least": "0", "At most": "0" }, row);

  await person.signIn("templates", key);
  await person.button("Start", person.row("saved")).click();
  await expect(person.dialog).toContainText("keep the snapshot's policy");
  await page.keyboard.press("Escape");
  await person.follow("a snapshot");
  await person.complete("Delete", {}, person.row(snapshot.id));
});

test("a dialog names its object, and closes with its view", async ({ page, person }) => {
  const { id } = await create();
  await person.signIn("sandboxes");
  await person.follow(id);
  await person.button("Delete").click();
  await expect(person.dialog).toContainText(`Delete the sandbox ${id}?`);
  await page.goBack();
  await expect(person.dialog).toBeHidden();
  await expect(person.row(id)).toContainText("running");
});

test("nothing is shortened without a word, and errors use the screen's words", async ({ page, person }) => {
  const { id } = await create({ timeout_seconds: 7200 });
  await person.signIn(`sandboxes/${id}`);
  await person.complete("Extend");
  await expect(person.main).toContainText("in 3h");
  await person.submit("Extend", { "Minutes from now": "99999" });
  await expect(person.dialog.getByRole("alert")).toHaveText(
    '"Minutes from now" is 99,999; it must be from 0.02 to 43,200.',
  );
  await page.keyboard.press("Escape");
  await person.submit("Extend", { "Minutes from now": "30" });
  await expect(person.dialog).toContainText("It has 180 minutes left, and would have 30 minutes");
  expect(Date.parse((await api("GET", `/sandboxes/${id}`)).expires_at) - Date.now()).toBeGreaterThan(7_200_000);
  await person.button("Shorten", person.dialog).click();
  await expect(person.main).toContainText("in 30m");

  const { key } = await api("POST", "/keys", { role: "admin", expires_at: new Date(Date.now() + 86_400_000) });
  await person.signIn("admin/keys", key);
  await person.submit("Create a key", { Name: "too long", "Lifetime in days": "90" });
  await expect(person.dialog.getByRole("alert")).toContainText("Your own key ends in 24 h");
});

test("another admin's change is never overwritten, and a secret's name in use is asked about", async ({
  page,
  person,
}) => {
  await api("PUT", "/tenants/stale", { limits: { sandboxes: 1 } });
  await person.signIn("admin");
  await person.button("Limits", person.row("stale")).click();
  await api("PUT", "/tenants/stale", { limits: { sandboxes: 2 } });
  await person.fill(person.dialog, { vCPUs: "4" });
  await person.button("Save", person.dialog).click();
  await expect(person.dialog.getByRole("alert")).toContainText("changed since this dialog was opened");
  await person.look("limits");
  await page.keyboard.press("Escape");
  await person.complete("Limits", { vCPUs: "4" }, person.row("stale"));
  await person.complete("Policy", { Denied: "a.test" }, person.row("stale"));
  const saved = { limits: { sandboxes: 2, vcpus: 4 }, network: { deny: ["a.test"] } };
  expect(await api("GET", "/tenants/stale")).toMatchObject(saved);

  const { key } = await api("POST", "/keys", { role: "admin", tenant: "stale" });
  await api("PUT", "/secrets/TAKEN", { value: "first" }, key);
  const version = async () => (await api("GET", "/secrets", undefined, key)).secrets.at(-1).version;
  await person.signIn("admin/secrets", key);
  await person.submit("Add a secret", { Name: "TAKEN", Value: "second" });
  await expect(person.dialog).toContainText("Replace the secret TAKEN?");
  expect(await version()).toBe(1);
  await person.button("Replace", person.dialog).click();
  await expect.poll(version).toBe(2);
});

test("a second press after a lost reply makes nothing more", async ({ page, person }) => {
  async function pressTwice(path, opener, fields) {
    const dropReply = async (route) => {
      if (route.request().method() !== "POST") return route.fallback();
      await route.fetch();
      await route.abort();
    };
    await page.route(`${server}/v1/${path}`, dropReply);
    await person.submit(opener, fields);
    await expect(person.dialog.getByRole("alert")).toContainText("connection");
    await page.unroute(`${server}/v1/${path}`);
    await person.dialog.locator("[type=submit]").click();
    await expect(person.dialog.getByRole("alert")).toBeHidden();
  }
  await person.signIn("sandboxes");
  await pressTwice("sandboxes", "Create a sandbox");
  await expect(person.button("Fork")).toBeVisible();
  expect((await api("GET", "/sandboxes")).sandboxes).toHaveLength(1);

  await person.signIn("admin/webhooks");
  await pressTwice("webhooks", "Add a webhook", { URL: "http://203.0.113.11/once" });
  await expect(person.dialog.getByLabel("The signing secret")).toHaveValue(/^whsec_/);
  const once = (await api("GET", "/webhooks")).webhooks.filter(({ url }) => url.endsWith("/once"));
  expect(once).toHaveLength(1);
  await api("DELETE", `/webhooks/${once[0].id}`);

  await person.signIn("admin/keys");
  await pressTwice("keys", "Create a key", { Name: "once", "Lifetime in days": "2" });
  const shown = await api("GET", "/whoami", undefined, await person.dialog.getByLabel("The new key").inputValue());
  expect((await api("GET", "/keys")).keys.filter(({ name }) => name === "once")).toMatchObject([{ id: shown.id }]);
});

test("a browser's tabs have one session, and a tab stays the tenant that it acts as", async ({ page, person }) => {
  await api("PUT", "/tenants/tabs", {});
  const { id, key } = await api("POST", "/keys", { role: "admin" });
  await person.signIn("admin", key);
  await person.button("Act as", person.row("tabs")).click();
  const other = await page.context().newPage();
  await other.goto("./sandboxes");
  await expect(other.getByRole("heading", { name: "Sandboxes" })).toBeVisible();
  expect(await other.evaluate(() => JSON.stringify(localStorage))).not.toContain(key);
  await other.goto("./index.html");
  await other.getByRole("button", { name: "Sign out" }).click();
  await expect(page.getByLabel("API key")).toBeVisible();
  expect(await page.evaluate(() => JSON.stringify(sessionStorage))).not.toContain(key);

  await page.getByLabel("API key").fill(key);
  await person.button("Sign in").click();
  await expect(other.getByRole("heading", { name: "Overview" })).toBeVisible();
  await api("DELETE", `/keys/${id}`);
  await page.getByLabel("API key").fill(operatorKey);
  await person.button("Sign in").click();
  await expect(person.main).toContainText("acting as the tenant tabs");
  await expect(other.getByText("Signed in as operator")).toBeVisible();
});

test("a terminal does not answer its past, and says when that has been undone", async ({ page, person }) => {
  const { id } = await create();
  await person.signIn(`sandboxes/${id}/terminal`);
  await expect(person.terminal).toContainText(/[$#] /);
  const snapshot = await api("POST", `/sandboxes/${id}/snapshots`, {});
  const ask = `printf '\\033[6n\\033[c'; read -srd c reply`;
  await person.type(`for i in $(seq 300); do echo line $i; read -t 0.005; done; ${ask}; echo got-\${#reply}`);
  await expect(person.terminal).toContainText(/got-\d\d/);
  await person.follow("Files");
  await person.follow("Terminal");
  await expect(person.terminal).toContainText(/got-\d\d/);
  await person.type("echo clean > said");
  await expect.poll(() => run(id, "cat said")).toBe("clean");

  await api("POST", `/sandboxes/${id}/rollback`, { snapshot: snapshot.id });
  await expect(page.getByRole("alert")).toContainText("rolled back");
  await api("DELETE", `/snapshots/${snapshot.id}`);
});

test("files and previews have no dead ends", async ({ page, person }) => {
  const { id } = await create();
  await run(id, "mkdir real; touch real/inside $'caf\\xe9'; ln -s real link");
  await person.signIn(`sandboxes/${id}/files`);
  await expect(person.row("caf")).toContainText("not UTF-8, so use the terminal");
  await person.button("Open as a folder", person.row("link")).click();
  await expect(person.row("inside")).toBeVisible();

  const { url } = await api("POST", `/sandboxes/${id}/previews`, { port: 3000, expires_seconds: 1 });
  const preview = await page.context().newPage();
  await expect.poll(async () => (await preview.goto(url)).text()).toMatch(/^This page.*has expired.\nAsk /);
  await preview.close();
});

test("the audit log names keys and links to sandboxes, and a tenant sees all its limits", async ({ page, person }) => {
  const tenant = Array(4).fill("a-long-name-".repeat(4).concat("x")).join("/");
  await api("PUT", `/tenants/${tenant}`, { limits: { creates_per_second: 2.5, lifetime_seconds: 10_800 } });
  const { key } = await api("POST", "/keys", { role: "user", tenant, name: "nightly" });
  const { id } = await api("POST", "/sandboxes", {}, key);
  await person.signIn("admin", key);
  await expect(person.main).toContainText("2.5 creates a second, a lifetime of 3 h");
  await person.signIn("admin/keys");
  const table = page.locator(".table");
  await expect(person.row("nightly")).toBeVisible();
  expect(await table.evaluate((element) => element.scrollWidth - element.clientWidth)).toBe(0);
  await person.follow("Audit log");
  await person.filter({ Action: "create", Tenant: tenant });
  await expect(person.row("")).toHaveText([/sandbox\.create.*nightly/, /key\.create/]);
  await person.follow(id);
  await expect(page.getByRole("heading", { name: id })).toBeVisible();
});
