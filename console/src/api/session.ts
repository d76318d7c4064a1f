// A browser has one session. Local storage says which, and has its key only if the person has asked for that.
// Otherwise each tab keeps the key, and gives it to a new tab that asks.
import { signal } from "@preact/signals";
import type * as types from "#sdk/types";

interface Session {
  id?: string;
  key?: string;
}

const sessionItem = "hearth.session";
const tenantItem = "hearth.tenant";
const reasonItem = "hearth.signedOut";
const tabs = new BroadcastChannel(sessionItem);

function read(storage: Storage): Session | null {
  return JSON.parse(storage.getItem(sessionItem) ?? "null");
}

function currentKey(): string | undefined {
  const shared = read(localStorage);
  const own = read(sessionStorage);
  if (own && own.id === shared?.id) return own.key;
  sessionStorage.removeItem(sessionItem);
  return shared?.key;
}

export function randomID(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join("-"); // randomUUID needs HTTPS
}

function begin(key: string, remember: boolean): void {
  const id = randomID();
  sessionStorage.setItem(sessionItem, JSON.stringify({ id, key }));
  localStorage.setItem(sessionItem, JSON.stringify({ id, key: remember ? key : undefined }));
  sessionStorage.removeItem(reasonItem);
}

/** Takes the key out of a link that `hearth console` has made, so that it stays out of the address bar. */
function adoptLink(): boolean {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const key = fragment.get("key");
  if (!key) return false;
  history.replaceState(null, "", location.pathname + location.search);
  if (key !== currentKey()) begin(key, false);
  sessionStorage.setItem(tenantItem, fragment.get("tenant") ?? "");
  return true;
}

adoptLink();
addEventListener("hashchange", () => adoptLink() && location.reload());

const loadedID = read(localStorage)?.id;
export const key = currentKey();
/** A tenant below the key's own that this tab acts as, or nothing. */
export const actingAs = sessionStorage.getItem(tenantItem) ?? "";
export const identity = signal<types.Identity | undefined>(undefined);

// Each change of the session loads the page again, so that nothing of one key's is shown to the next.

function followOtherTabs(): void {
  const shared = read(localStorage);
  if (shared?.id !== loadedID || (key && !shared)) location.reload();
}

addEventListener("storage", followOtherTabs);
addEventListener("pageshow", followOtherTabs);

tabs.onmessage = ({ data }: MessageEvent<Session>) => {
  if (data.id !== loadedID) return;
  if (key && !data.key) tabs.postMessage({ id: loadedID, key });
  if (!key && data.key) {
    sessionStorage.setItem(sessionItem, JSON.stringify(data));
    sessionStorage.removeItem(reasonItem);
    location.reload();
  }
};
if (loadedID) tabs.postMessage({ id: loadedID, key }); // which asks for the key, or offers it

export function signIn(newKey: string, remember: boolean, view = location.href): void {
  begin(newKey, remember);
  history.replaceState(null, "", view);
  location.reload();
}

/** With a reason it was not the person's wish, so the tab goes on as the same tenant after the next sign-in. */
export function signOut(reason = ""): void {
  if (read(localStorage)?.id === loadedID) localStorage.removeItem(sessionItem);
  sessionStorage.clear();
  sessionStorage.setItem(reasonItem, reason);
  if (reason) sessionStorage.setItem(tenantItem, actingAs);
  location.reload();
}

export function isRemembered(): boolean {
  return Boolean(read(localStorage)?.key);
}

export function signOutReason(): string {
  return sessionStorage.getItem(reasonItem) ?? "";
}

export function actAs(tenant: string): void {
  sessionStorage.setItem(tenantItem, tenant);
  location.assign("/console/");
}

const roles = ["viewer", "member", "user", "admin", "operator"];
export type Role = "viewer" | "member" | "user" | "admin" | "operator";

/** Decides only what is shown. The API checks every request. */
export function may(least: Role): boolean {
  const own = identity.value;
  return roles.indexOf(own?.operator ? "operator" : (own?.role ?? "")) >= roles.indexOf(least);
}

/** Reports whether the key may change what belongs to a tenant. What is inherited from above is read-only. */
export function mayChange(least: Role, tenant: string): boolean {
  const own = identity.value?.tenant ?? "";
  return may(least) && (own === "" || `${tenant}/`.startsWith(`${own}/`));
}
