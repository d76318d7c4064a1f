// A sign-in through the server's OpenID Connect provider. The tab leaves for the provider, and comes back with a code.
import { callWithoutKey } from "./client";
import { signIn } from "./session";

interface Attempt {
  url: string;
  state: string;
  verifier: string;
}

interface Wishes {
  remember: boolean;
  tenant?: string;
  /** Where the person was. */
  view: string;
}

const attemptItem = "hearth.attempt";
const tenantsItem = "hearth.otherTenants";
const server = location.origin;

function takeAnswer(): URLSearchParams | undefined {
  const fragment = new URLSearchParams(location.hash.slice(1));
  if (!fragment.has("state")) return undefined;
  history.replaceState(null, "", location.pathname);
  return fragment;
}

/** What the provider has said, if this page was loaded on the way back from it. */
export const answer = takeAnswer();

export async function hasProvider(signal: AbortSignal): Promise<boolean> {
  return (await callWithoutKey<{ oidc: boolean }>({ method: "GET", path: "/signin", signal })).oidc;
}

export async function leaveForProvider(remember: boolean, tenant?: string): Promise<void> {
  const attempt = await callWithoutKey<Attempt>({ method: "POST", path: "/signin", json: { server } });
  const wishes: Wishes = { remember, tenant, view: tenant === undefined ? location.href : "/console/" };
  sessionStorage.setItem(attemptItem, JSON.stringify({ ...attempt, ...wishes }));
  location.assign(attempt.url);
}

export async function finishSignIn(given: URLSearchParams): Promise<void> {
  const attempt: (Attempt & Wishes) | null = JSON.parse(sessionStorage.getItem(attemptItem) ?? "null");
  sessionStorage.removeItem(attemptItem);
  // Or a link could sign a person in as somebody else.
  if (!attempt || attempt.state !== given.get("state")) throw new Error("this sign-in was not begun in this tab");
  const code = given.get("code");
  if (!code) throw new Error(`the provider has refused: ${given.get("error_description") || given.get("error")}`);
  const session = await callWithoutKey<{ key: string; other_tenants?: string[] }>({
    method: "POST",
    path: "/signin/session",
    json: { server, code, verifier: attempt.verifier, tenant: attempt.tenant },
  });
  localStorage.setItem(tenantsItem, JSON.stringify(session.other_tenants ?? []));
  signIn(session.key, attempt.remember, attempt.view);
}

/** Those in which the person's groups give more than this session has. */
export function otherTenants(): string[] {
  return JSON.parse(localStorage.getItem(tenantsItem) ?? "[]");
}
