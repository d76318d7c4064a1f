const assert = require("node:assert/strict");
const { test: base, expect } = require("@playwright/test");

const { HEARTH_URL: server, HEARTH_API_KEY: operatorKey, CONTROLS: controls } = process.env;
assert.match(server, /^http:\/\/127\.0\.0\.1:/, "only ever a local node");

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
}

const test = base.extend({
  // Every test also fails on an uncaught error, on markup that took effect, and on a request to another origin.
  person: async ({ page }, use) => {
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
    page.on("request", (request) => new URL(request.url()).origin === server || faults.push(request.url()));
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
