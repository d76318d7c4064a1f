const patience = Number(process.env.PATIENCE_MS);

module.exports = {
  projects: [
    { name: "node", testMatch: "*.spec.cjs", testIgnore: "fleet/*", outputDir: `${process.env.OUTPUT}/node` },
    { name: "fleet", testMatch: "fleet/*.spec.cjs", outputDir: `${process.env.OUTPUT}/fleet` },
  ],
  workers: 1,
  reporter: "list",
  timeout: 5 * patience,
  expect: { timeout: patience / 2 },
  use: {
    baseURL: `${process.env.HEARTH_URL}/console/`,
    actionTimeout: patience / 2,
    navigationTimeout: patience / 2,
    screenshot: "only-on-failure",
    viewport: { width: 1280, height: 800 },
    launchOptions: { executablePath: "/usr/bin/chromium-headless-shell" },
  },
};
