const { readFileSync } = require("node:fs");
const { test, expect, api, create, run, control, markup, server, operatorKey } = require("./fixtures.cjs");

test("the overview follows creates, and names a dry pool", async ({ page, person }) => {
  await api("PUT", "/tenants/overview", {});
  const { key } = await api("POST", "/keys", { role: "user", tenant: "overview" });
  await person.signIn("", key);
  await expect(person.main).toContainText("No creates in the last 15 minutes");
  await expect(person.main).toContainText("Nothing is wrong");
  const { sandboxes } = await api("POST", "/sandboxes/batch", { count: 5 }, key);
  const warm = sandboxes.filter((each) => each.source === "warm").length;
  await expect(page.getByLabel("Create p50")).toContainText(/\d m?s5 started/);
  await expect(page.getByLabel("Warm hit rate")).toContainText(`${20 * warm}%`);
  await expect(page.getByLabel("Needs attention")).toContainText(`empty for ${5 - warm} of 5 creates`);
  await expect(page.getByLabel("Latency over time").locator("canvas")).toBeVisible();
  await expect(person.row("base")).toContainText("2 to 2");
  await api("PUT", "/pools/base", { min: 2 });
  await expect(person.main).toContainText("Nothing is wrong");
});

test("sandboxes are created, listed live, and acted on together", async ({ page, person }) => {
  await person.signIn("sandboxes");
  await expect(person.main).toContainText("No sandboxes");
  await person.submit("Create a sandbox", { Template: markup, Metadata: `${markup}\n` });
  await expect(person.dialog.getByRole("alert")).toContainText(markup);
  await person.fill(person.dialog, { Template: "base", Metadata: `note = ${markup}` });
  await person.button("Create", person.dialog).click();
  await expect(person.main).toContainText(`note=${markup}`);

  await person.follow("Sandboxes");
  const other = await create();
  await expect(person.row(other.id)).toContainText("running");
  await page.getByLabel("Select all on this page").check();
  await person.button("Suspend").click();
  await expect(person.row("suspended")).toHaveCount(2);
  await person.button("Resume").click();
  await expect(person.row("running")).toHaveCount(2);

  await person.button("Delete").click();
  await person.button("Cancel", person.dialog).click();
  expect((await api("GET", "/sandboxes")).sandboxes).toHaveLength(2);
  await person.complete("Delete");
  await expect(person.main).toContainText("No sandboxes");
  await page.goto(`./sandboxes/${other.id}`);
  await expect(person.row("sandbox.delete")).toBeVisible();
});

test("all that match are selected on every page, and an emptied page is left", async ({ page, person }) => {
  const { id } = await create({ metadata: { batch: "many" } });
  await api("POST", `/sandboxes/${id}/suspend`);
  await control("clone?count=109");
  await person.signIn("sandboxes?metadata=batch=clone");
  await expect(person.main).toContainText("109 sandboxes");
  await person.button("Next").click();
  await person.button("Next").click();
  await expect(person.row("")).toHaveCount(9);
  await page.getByLabel("Select all on this page").check();
  await person.complete("Delete");
  await expect(person.row("")).toHaveCount(50);

  await page.getByLabel("Select all on this page").check();
  await expect(page.getByLabel("Selection")).toContainText("50 of 100 selected");
  await person.look("selection");
  await person.button("Select all that match").click();
  await expect(page.getByLabel("Selection")).toContainText("100 of 100 selected");
  await person.complete("Delete");
  await expect(person.main).toContainText("No sandbox matches");
  expect((await api("GET", "/sandboxes")).sandboxes).toMatchObject([{ id }]);
  await control("remove-clones");
});

test("10,000 sandboxes are filtered and paged, and a reload keeps the place", async ({ page, person }) => {
  const { id } = await create({ metadata: { batch: "many" } });
  await api("POST", `/sandboxes/${id}/suspend`);
  await control("clone?count=10000");
  try {
    await person.signIn("");
    await expect(page.getByLabel("Running")).toContainText("10,001 suspended");
    await person.follow("Sandboxes");
    await page.getByLabel("State").selectOption("suspended");
    const first = person.row("").first();
    await expect(first).toContainText("n=10000");
    await person.button("Next").click();
    await expect(first).toContainText("n=9950");
    await person.button("Next").click();
    await page.reload();
    await expect(first).toContainText("n=9900");
    await expect(person.row("")).toHaveCount(50);
    await person.button("Previous").click();
    await expect(first).toContainText("n=9950");
    await person.filter({ Metadata: "n=17" });
    await expect(person.row("")).toHaveText([/n=17$/]);
    await person.filter({ Metadata: "batch=clone, n=18" });
    await expect(person.row("")).toHaveText([/n=18/]);
    await person.filter({ Metadata: "nonsense" });
    await expect(page.getByRole("alert")).toContainText("key=value");
  } finally {
    await control("remove-clones");
  }
});

test("a terminal is real, and survives a reload", async ({ page, person }) => {
  const { id } = await create({ env: { MARKUP: markup } });
  await person.signIn(`sandboxes/${id}/terminal`);
  await expect(person.terminal).toContainText(/[$#] /);
  await person.type(`kept=42; printf '\\033[38;2;1;200;3m%s é\\n' "$MARKUP"`);
  await expect(person.terminal).toContainText(`${markup} é`);
  await person.type("echo sleep-$kept; sleep 1000");
  await expect(person.terminal).toContainText("sleep-42");
  await expect.poll(() => run(id, "cat /proc/*/comm")).toContain("sleep");
  await page.keyboard.press("Control+C");

  await page.setViewportSize({ width: 390, height: 800 });
  await page.reload();
  await expect(person.terminal).toContainText("sleep-42");
  await person.type("until [ $(stty size | cut -d' ' -f2) -lt 50 ]; do :; done; echo narrow-$kept");
  await expect(person.terminal).toContainText("narrow-42");
  await person.type("exit 3");
  await expect(page.getByRole("alert")).toContainText("exited with 3");
  await person.button("Connect again").click();
  await expect(person.terminal).toHaveText(/^\S*[$#]\s*$/);
});

test("files are browsed, uploaded and saved, and never rendered", async ({ page, person }) => {
  const { id } = await create({ env: { MARKUP: markup } });
  await run(id, 'mkdir "$MARKUP" && ln -s "$MARKUP" link');
  await person.signIn(`sandboxes/${id}/files`);
  await expect(person.row("link")).toContainText(`→ `);
  await person.follow(`${markup}/`);
  await page.reload();
  await expect(person.main).toContainText("This folder is empty");

  const content = Buffer.concat([Buffer.from(`<script>document.title = "ran"</script>`), Buffer.from([0, 255])]);
  const name = `${markup} 100%+.html`;
  await person.button("Upload").click();
  await person.dialog.getByLabel("Files").setInputFiles({ name, mimeType: "text/html", buffer: content });
  await person.button("Upload", person.dialog).click();
  const saved = page.waitForEvent("download");
  await person.button("Download", person.row(name)).click();
  expect(readFileSync(await (await saved).path())).toEqual(content);
  expect(page.context().pages()).toHaveLength(1);
  await person.complete("Delete", {}, person.row(name));
  await expect(person.main).toContainText("This folder is empty");
});

test("a sandbox shows its activity, and is snapshotted, rolled back, suspended and forked", async ({
  page,
  person,
}) => {
  const { id } = await create();
  await run(id, `echo before > state; exit 7 # ${markup}`);
  await person.signIn(`sandboxes/${id}`);
  await expect(person.row(markup)).toContainText("exit 7");
  await expect(page.getByLabel("CPU over time").locator("canvas")).toBeVisible();
  await expect(page.getByLabel("Memory over time").locator("canvas")).toBeVisible();
  await person.complete("Extend", { "Minutes from now": "180" });
  await expect(person.main).toContainText("in 3h");

  await person.complete("Snapshot", { Name: "checkpoint" });
  await expect(person.row("checkpoint")).toContainText("snapshot");
  await run(id, "echo after > state");
  await person.follow("Snapshots");
  await person.complete("Roll back");
  expect(await run(id, "cat state")).toBe("before");
  await person.complete("Delete", {}, person.row("checkpoint"));
  await expect(person.main).toContainText("No snapshots");

  await person.button("Suspend").click();
  await person.follow("Files");
  await expect(person.main).toContainText("This sandbox is suspended");
  await person.button("Resume").click();
  await person.complete("Fork");
  await expect(page).not.toHaveURL(new RegExp(id));
  expect(await run(page.url().split("/").pop(), "cat state")).toBe("before");
});

test("a port opens with its assets, and its page cannot reach the console", async ({ page, person }) => {
  const { id } = await create();
  const serve = "echo '<script src=a.js></script>' > index.html; echo 'document.title = 6 * 7' > a.js";
  await run(id, `${serve}; exec python3 -m http.server 3000`, { background: true });
  await expect.poll(() => run(id, "curl -s localhost:3000")).toContain("script");
  await page.goto("./sandboxes");
  await page.getByLabel("API key").fill(operatorKey);
  await page.getByLabel("Stay signed in").check();
  await person.button("Sign in").click();
  await person.follow(id);
  await person.submit("Open a port", { Port: "3000" });
  const opened = page.context().waitForEvent("page");
  await person.follow("Open it in a new tab");
  const preview = await opened;
  await expect(preview).toHaveTitle("42");

  const reach = await preview.evaluate(async (console) => {
    const outcome = (request) => request.then((reply) => reply.status, String);
    return {
      opener: window.opener,
      known: [document.referrer, document.cookie, location.search, JSON.stringify([localStorage, sessionStorage])],
      api: await outcome(fetch(`${console}/v1/keys`, { credentials: "include" })),
      apiOnItsOrigin: await outcome(fetch("/v1/keys")),
      consoleOnItsOrigin: await outcome(fetch("/console/")),
    };
  }, server);
  expect(reach).toEqual({
    opener: null,
    known: ["", "", "", "[{},{}]"],
    api: "TypeError: Failed to fetch",
    apiOnItsOrigin: 404,
    consoleOnItsOrigin: 404,
  });
  const refused = preview.waitForEvent("console", (message) => message.text().includes("frame-ancestors"));
  await preview.setContent(`<iframe src="${server}/console/"></iframe>`);
  await refused;
});

test("a refused host is allowed in one step", async ({ page, person }) => {
  const { id } = await create({ network: { allow: ["kept.console.test"] }, env: { MARKUP: markup } });
  const get = (host) => run(id, `curl -s https://${host}.console.test`);
  expect(await get("wanted")).toContain("no allow rule");
  await run(
    id,
    'curl -s -H "Host: $MARKUP" http://kept.console.test; curl -s -H "Host: b.test" http://kept.console.test',
  );
  await person.signIn("egress");
  await person.filter({ Sandbox: id });
  const row = person.row("wanted.console.test").first();
  await expect(row).toContainText("No allow rule of the sandbox's policy matches");
  await person.button("Allow wanted.console.test", row).click();
  await expect(row).toContainText("now allowed");
  await page.reload();
  await expect(row).toContainText("now allowed");
  expect([await get("wanted"), await get("kept")]).toEqual(["from the origin", "from the origin"]);
  expect(await get("other")).toContain("no allow rule");

  await api("PUT", `/sandboxes/${id}/network`, { allow: [] });
  await page.reload();
  await expect(person.button("Allow wanted.console.test", row)).toBeVisible();
  await api("PUT", "/tenants/", { network: { deny: ["wanted.console.test"] } });
  await page.reload();
  await expect(row).toContainText("Its tenant refuses it");
  await api("PUT", "/tenants/", {});
});

test("a host under a wider deny rule leads to the policy's editor, which overwrites nothing", async ({
  page,
  person,
}) => {
  const credentials = [{ host: "api.test", headers: { "X-Kept": "yes" } }];
  const { id } = await create({ network: { deny: ["*.console.test"], credentials } });
  const get = () => run(id, "curl -s https://wanted.console.test");
  expect(await get()).toContain("*.console.test");
  await person.signIn(`sandboxes/${id}/egress`);
  await person.button("Allow wanted.console.test").first().click();
  await expect(person.dialog).toContainText(`The policy of ${id}`);
  await person.look("policy");
  await person.fill(person.dialog, { Denied: "other.console.test" });
  await person.button("Save", person.dialog).click();
  await expect(person.main).toContainText("now allowed");
  expect(await get()).toBe("from the origin");
  await expect(person.main).toContainText("Credentials forapi.test");

  await person.button("Edit the policy").click();
  await api("POST", `/sandboxes/${id}/network/allow`, { host: "other.console.test" });
  await person.button("Save", person.dialog).click();
  await expect(person.dialog.getByRole("alert")).toContainText("changed since this dialog was opened");
  await page.keyboard.press("Escape");
  expect((await api("GET", `/sandboxes/${id}`)).network.deny).toBeUndefined();
});

test("a desktop is watched, and then taken over", async ({ page, person }) => {
  await person.signIn(`sandboxes/${(await create()).id}/screen`);
  await expect(page.getByText("This sandbox has no screen")).toBeVisible();

  const { id } = await create({ template: "desktop" });
  await run(id, "xterm -geometry 80x24+600+300 -bg red >/dev/null 2>&1 & xdotool search --sync --class xterm");
  await person.signIn(`sandboxes/${id}/screen`);
  const screen = page.getByLabel("The sandbox's screen");
  const colour = () => screen.evaluate((canvas) => canvas.getContext("2d").getImageData(900, 500, 1, 1).data.join());
  await expect.poll(colour).toBe("255,0,0,255");
  const scale = (await screen.boundingBox()).width / 1280;
  const click = (x, y) => screen.click({ position: { x: x * scale, y: y * scale } });
  const pointer = async () => (await run(id, "xdotool getmouselocation")).match(/\d+/g).slice(0, 2).map(Number);
  const before = await pointer();
  await click(100, 300);
  expect(await pointer()).toEqual(before);

  await person.button("Take control").click();
  await click(900, 500);
  await page.keyboard.type("wrong");
  await page.keyboard.press("Control+u");
  await page.keyboard.type("echo 'By Hand!' > ~/typed\n");
  await expect.poll(() => run(id, "cat typed")).toBe("By Hand!");
  const [x, y] = await pointer();
  expect(Math.hypot(x - 900, y - 500)).toBeLessThan(3);
  await person.look("desktop");
});
