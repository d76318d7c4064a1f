const { generateKeyPairSync } = require("node:crypto");
const { once } = require("node:events");
const { text } = require("node:stream/consumers");

const issuer = process.env.ISSUER;

const accounts = {
  engineer: { email: "engineer@acme.test", email_verified: true, groups: ["engineers", "auditors"] },
  lead: { email: "lead@acme.test", email_verified: true, groups: ["engineers", "leads"] },
  guest: { email: "guest@acme.test", email_verified: true, groups: ["guests"] },
  unverified: { email: "lead@acme.test", email_verified: false, groups: ["engineers"] },
};

/** Stands in for the provider's own page, which loads fonts from the internet. An unknown account is a refusal. */
async function logIn(provider, context) {
  if (context.method === "GET") {
    context.body = "<form method=post><input name=account aria-label=Account></form>";
    return;
  }
  const accountId = new URLSearchParams(await text(context.req)).get("account");
  const grant = new provider.Grant({ accountId, clientId: "hearth" });
  grant.addOIDCScope("openid email profile groups");
  const accepted = { login: { accountId }, consent: { grantId: await grant.save() } };
  const refused = { error: "access_denied", error_description: "no such account" };
  context.redirect(await provider.interactionResult(context.req, context.res, accounts[accountId] ? accepted : refused));
}

/** Starts a real OpenID Connect provider, and returns its HTTP server. */
async function startProvider(hearth) {
  const { default: Provider } = await import(require.resolve("oidc-provider"));
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const provider = new Provider(issuer, {
    clients: [{ client_id: "hearth", client_secret: "the-secret", redirect_uris: [`${hearth}/signin/callback`] }],
    claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
    findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId, ...accounts[accountId] }) }),
    jwks: { keys: [privateKey.export({ format: "jwk" })] },
    cookies: { keys: ["for the tests"] },
    features: { devInteractions: { enabled: false } },
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
  });
  provider.use((context, next) => (context.path.startsWith("/interaction/") ? logIn(provider, context) : next()));
  const server = provider.listen(new URL(issuer).port, "127.0.0.1");
  await once(server, "listening");
  return server;
}

module.exports = { startProvider };
