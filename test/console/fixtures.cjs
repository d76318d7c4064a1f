const assert = require("node:assert/strict");
const { AxeBuilder } = require("@axe-core/playwright");
const { test: base, expect } = require("@playwright/test");

const { HEARTH_URL: server, HEARTH_API_KEY: operatorKey, CONTROLS: controls } = process.env;
assert.match(server, /^http:\/\/127\.0\.0\.1:/, "only ever a local node");
const origins = [server, process.env.OTHER_NODE, process.env.ISSUER];

/** It has no slash, so that it can be a file's name too. */
const markup = `"'><img class=injected src=x onerror=alert(1)>`;

async function api(method, path, body, key = operatorKey) {
  const headers = { Authorization: `Bearer ${key}`, Connection: "close" };
  const reply = await fetch(`${server}/v1${path}`, { method, headers, body: body && JSON.stringify(body) });
  const text = await reply.text();
  assert.ok(reply.ok, `${method} ${path}: ${text}`);
  return text && JSON.parse(text);
}

const create = (request) => api("POST", "/sandboxes", { timeout_seconds: 3600, ...request });

async function run(id, shell, more) {
  const { stdout } = await api("POST", `/sandboxes/${id}/commands`, { shell, ...more });
  return stdout.trim();
}

const looks = [
  { colorScheme: "light", width: 1280 },
  { colorScheme: "dark", width: 390 },
  { colorScheme: "dark", width: 1280 },
  { colorScheme: "light", width: 390 },
];

/** What a person does on a page. */
class Person {
  constructor(page) {
    this.page = page;
    this.dialog = page.getByRole("dialog");
    this.main = page.getByRole("main");
    this.terminal = page.locator(".xterm-rows");
  }

  async signIn(path, key = operatorKey) {
    await this.page.goto("about:blank");
    await this.page.goto(`./${path}#key=${key}`);
    await expect(this.page.getByRole("heading", { level: 1 })).toBeVisible();
  }

  button(name, within = this.main) {
    return within.getByRole("button", { name, exact: true });
  }

  row(text) {
    return this.main.locator("tbody tr").filter({ hasText: text });
  }

  follow(name) {
    return this.page.getByRole("link", { name, exact: true }).first().click();
  }

  async fill(within, fields) {
    for (const [label, value] of Object.entries(fields)) {
      await within.getByLabel(label, { exact: true }).fill(value);
    }
  }

  /** Opens a dialog with a button, fills it in and submits it. */
  async submit(opener, fields = {}, within = this.main) {
    await this.button(opener, within).click();
    await this.fill(this.dialog, fields);
    await this.dialog.locator("[type=submit]").click();
  }

  async complete(opener, fields, within) {
    await this.submit(opener, fields, within);
    await expect(this.dialog).toBeHidden();
  }

  async filter(fields) {
    await this.fill(this.main, fields);
    await this.button("Filter").click();
  }

  async type(line) {
    await this.page.getByLabel("Terminal input").focus();
    await this.page.keyboard.type(`${line}\n`);
  }

  /** Checks that the screen fits both widths and passes axe in both themes. The pictures are for a person to see. */
  async look(name) {
    const { page } = this;
    const size = page.viewportSize();
    for (const [index, { colorScheme, width }] of looks.entries()) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize({ width, height: 800 });
      await expect(page.locator("html")).toHaveAttribute("data-theme", colorScheme);
      await page.screenshot({ path: `${process.env.OUTPUT}/screens/${name}-${colorScheme}-${width}.png` });
      const overflow = await page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
      expect.soft(overflow, `${name} at ${width}`).toBeLessThanOrEqual(0);
      if (index >= 2) continue;
      const { violations } = await new AxeBuilder({ page }).setLegacyMode().withTags(["wcag2a", "wcag2aa"]).analyze();
      const found = violations.map(({ id, nodes }) => `${id}: ${nodes[0].html}`);
      expect.soft(found, `${name}, ${colorScheme}`).toEqual([]);
    }
    await page.setViewportSize(size);
  }
}

const test = base.extend({
  // Every test also fails on an uncaught error, on markup that took effect, and on a request to another origin.
  person: async ({ page }, use) => {
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
    page.on("request", (request) => origins.includes(new URL(request.url()).origin) || faults.push(request.url()));
    await page.exposeFunction("reportFault", (fault) => faults.push(fault));
    await page.addInitScript(() => {
      const check = () => document.querySelector(".injected") && window.reportFault("markup became an element");
      new MutationObserver(check).observe(document, { childList: true, subtree: true });
    });
    await use(new Person(page));
    await page.context().close(); // Chromium can overlook the close of one page that is loading again
    const { sandboxes } = await api("GET", "/sandboxes");
    for (const { id } of sandboxes) await api("DELETE", `/sandboxes/${id}`);
    expect(faults).toEqual([]);
  },
});

const control = (name) => fetch(`${controls}/${name}`, { method: "POST" });

module.exports = { test, expect, api, create, run, control, markup, server, operatorKey };
