const { execFile } = require("node:child_process");
const { once } = require("node:events");
const { createInterface } = require("node:readline");
const { promisify } = require("node:util");
const { test, expect, api, server } = require("../fixtures.cjs");
const { startProvider } = require("./provider.cjs");

let provider;
test.beforeAll(async () => {
  provider = await startProvider(server);
  for (const tenant of ["acme", "bank"]) await api("PUT", `/tenants/${tenant}`, {});
});
test.afterAll(() => provider.close().closeAllConnections());

async function logIn(page, account) {
  await page.getByLabel("Account").fill(account);
  await page.keyboard.press("Enter");
}

async function signInAs(page, account, path = "") {
  await page.context().clearCookies();
  await page.goto(`./${path}`);
  await page.getByRole("button", { name: "Continue with single sign-on" }).click();
  await logIn(page, account);
}

const sessionsOf = async (owner) => (await api("GET", "/keys")).keys.filter((key) => key.owner === owner);

test("a person signs in with a group's role, and the audit log names the person", async ({ page, person }) => {
  await page.goto("./");
  await expect(person.button("Continue with single sign-on")).toBeVisible();
  await person.look("signin-provider");
  await signInAs(page, "engineer", "sandboxes");
  await expect(page.getByText("Signed in as member")).toBeVisible();
  expect(page.url()).toBe(`${server}/console/sandboxes`);
  await person.complete("Create a sandbox");
  await expect(person.main).toContainText("Ownerengineer@acme.test");
  await person.look("signed-in");
  const { entries } = await api("GET", "/audit?actor=engineer@acme.test&action=sandbox.create");
  expect(entries).toMatchObject([{ tenant: "acme" }]);
  const [session] = await sessionsOf("engineer@acme.test");
  expect((Date.parse(session.expires_at) - Date.now()) / 3_600_000).toBeCloseTo(8, 0);

  await page.getByRole("button", { name: "Sign out" }).click();
  await expect(page.getByLabel("API key")).toBeVisible();
  expect(await sessionsOf("engineer@acme.test")).toEqual([]);
  await signInAs(page, "engineer", "sandboxes");
  await expect(person.row(entries[0].target)).toContainText("running");
  await page.getByRole("button", { name: "Go to bank" }).click();
  await expect(page.getByText("Signed in as viewer")).toBeVisible();
});

test("a refused sign-in says why, and makes no session", async ({ page, person }) => {
  const { keys } = await api("GET", "/keys");
  const refusals = {
    guest: "is in no group that has a role here; the provider has named guests",
    unverified: "has not verified the address",
    nobody: "no such account",
  };
  for (const [account, reason] of Object.entries(refusals)) {
    await signInAs(page, account);
    await expect(page.getByRole("alert")).toContainText(reason);
  }
  await page.goto(`${server}/signin/callback?state=0.forged&code=stolen`);
  await expect(page.getByRole("alert")).toContainText("not begun in this tab");
  await expect(person.button("Sign in")).toBeVisible();
  expect((await api("GET", "/keys")).keys).toEqual(keys);
});

test("hearth login signs in through a browser here or elsewhere, and logout ends that", async ({ browser }) => {
  const env = { PATH: process.env.PATH, HOME: test.info().outputPath(), BROWSER: "true" };
  const hearth = (...args) => promisify(execFile)("hearth", args, { env });
  for (const isElsewhere of [false, true]) {
    const login = hearth("login", "--sso", server);
    const [line] = await once(createInterface(login.child.stderr), "line");
    const page = await browser.newPage();
    if (isElsewhere) {
      await page.route(`${process.env.ISSUER}/interaction/*`, async (route) => {
        if (route.request().method() === "GET") return route.fallback();
        let reply = await route.fetch({ maxRedirects: 0 });
        while (!reply.url().includes("/callback")) {
          reply = await page.request.get(reply.headers().location, { maxRedirects: 0 });
        }
        login.child.stdin.write(`${reply.headers().location}\n`);
        await route.fulfill({ body: "The address is pasted." });
      });
    }
    await page.goto(line.replace("Sign in at ", ""));
    await logIn(page, "lead");
    expect((await login).stdout).toContain("You are lead@acme.test, with the role admin in acme");
    await page.context().close();
    expect((await hearth("whoami")).stdout).toContain("lead@acme.test");
    await hearth("logout");
    expect(await sessionsOf("lead@acme.test")).toEqual([]);
  }
});
