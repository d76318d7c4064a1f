import type { ComponentChildren, VNode } from "preact";
import { useErrorBoundary } from "preact/hooks";
import { Link, useLocation } from "wouter-preact";
import { api, reachable } from "./api/client";
import { leaveForProvider, otherTenants } from "./api/provider";
import { actAs, actingAs, identity, isRemembered, signOut } from "./api/session";
import { Action } from "./ui/buttons";
import { Dialogs } from "./ui/dialog";
import { tenantName } from "./ui/format";
import { Failure } from "./ui/states";
import { theme, toggleTheme } from "./ui/theme";
import { Toasts } from "./ui/toast";

const sections = [
  { path: "", title: "Overview" },
  { path: "sandboxes", title: "Sandboxes" },
  { path: "egress", title: "Egress" },
  { path: "templates", title: "Templates" },
  { path: "admin", title: "Administration" },
];

export function Brand(): VNode {
  return (
    <div class="brand">
      <img src="/console/assets/icon.svg" alt="" width={22} height={22} />
      Hearth
    </div>
  );
}

async function leave(): Promise<void> {
  if (identity.value?.session) await api.endSession().catch(() => {}); // it then ends at its expiry
  signOut();
}

function Account(): VNode {
  const own = identity.value;
  return (
    <div class="account">
      {own && (
        <p>
          <strong>{tenantName(own.tenant)}</strong>
          <span class="clipped" title={own.owner}>
            {own.name || own.owner}
          </span>
          <span class="muted">Signed in as {own.operator ? "operator" : own.role}</span>
        </p>
      )}
      {own?.session &&
        otherTenants().map((path) => (
          <Action key={path} label={`Go to ${tenantName(path)}`} run={() => leaveForProvider(isRemembered(), path)} />
        ))}
      <button type="button" onClick={toggleTheme}>
        {theme.value === "dark" ? "Light" : "Dark"}
      </button>
      <button type="button" onClick={leave}>
        Sign out
      </button>
    </div>
  );
}

function Banners(): VNode {
  return (
    <>
      {!reachable.value && (
        <p class="banner bad" role="alert">
          Hearth cannot be reached. What you see may be out of date, and the console keeps trying.
        </p>
      )}
      {actingAs && (
        <p class="banner">
          You are acting as the tenant {actingAs}.
          <button type="button" onClick={() => actAs("")}>
            Stop
          </button>
        </p>
      )}
    </>
  );
}

/** Keeps the navigation working if a screen fails to draw. */
function Boundary({ children }: { children: ComponentChildren }): ComponentChildren {
  const [error, reset] = useErrorBoundary();
  return error ? <Failure error={error} retry={reset} /> : children;
}

export function Shell({ children }: { children: ComponentChildren }): VNode {
  const [location] = useLocation();
  const section = location.split("/")[1];
  return (
    <div class="shell">
      <header class="sidebar">
        <a class="skip" href="#content">
          Skip to the content
        </a>
        <Brand />
        <nav aria-label="Main">
          {sections.map(({ path, title }) => (
            <Link key={path} href={`/${path}`} aria-current={path === section ? "page" : undefined}>
              {title}
            </Link>
          ))}
        </nav>
        <Account />
      </header>
      <main id="content">
        <Banners />
        <Boundary key={section}>{children}</Boundary>
      </main>
      <Dialogs />
      <Toasts />
    </div>
  );
}
