import type { ComponentChildren, VNode } from "preact";
import { NotFoundError } from "#sdk/errors";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
import { useData } from "../../api/data";
import { may } from "../../api/session";
import { Opener } from "../../ui/buttons";
import { Chips, duration, endedBy, pairs, Status, size, tenantName } from "../../ui/format";
import { Facts, Page, Tabs, Toolbar } from "../../ui/page";
import { Empty, Loaded } from "../../ui/states";
import { Expiry, expires, expiresSoon, Time } from "../../ui/time";
import { Refusals } from "../egress";
import { Policy, SandboxPolicyDialog } from "../policy";
import { Snapshots } from "../templates/snapshots";
import { Actions } from "./actions";
import { Desktop } from "./desktop";
import { Files } from "./files";
import { Metrics } from "./metrics";
import { Terminal } from "./terminal";
import { Timeline } from "./timeline";

const parent = { href: "/sandboxes", title: "Sandboxes" };

function WhileRunning({
  sandbox,
  children,
}: {
  sandbox: types.Sandbox;
  children: ComponentChildren;
}): ComponentChildren {
  if (sandbox.state === "running") return children;
  const advice = sandbox.state === "lost" ? "Its timeline says what happened." : "Resume it to use this section.";
  return <Empty title={`This sandbox is ${sandbox.state}`}>{advice}</Empty>;
}

function ExpiryWarning({ sandbox }: { sandbox: types.Sandbox }): VNode | null {
  if (!expiresSoon(sandbox)) return null;
  const end = sandbox.on_timeout === "suspend" ? "suspended" : "deleted, with its files";
  return (
    <p class="banner" role="status">
      This sandbox is about to be {end}. {sandbox.soft_timeout ? "Using or extending" : "Extending"} it postpones that.
    </p>
  );
}

function Details({ sandbox }: { sandbox: types.Sandbox }): VNode {
  const { id, metadata } = sandbox;
  const facts = {
    "Lost because": sandbox.state === "lost" && sandbox.reason,
    "Suspended because": sandbox.reason === "memory_pressure" && "Its host needed the memory. Its timeout still runs.",
    Template: sandbox.image || sandbox.template,
    Size: size(sandbox),
    Tenant: tenantName(sandbox.tenant),
    Owner: sandbox.owner,
    "Compose service": sandbox.project && `${sandbox.service}, of the project ${sandbox.project}`,
    Runtime: sandbox.runtime,
    Start: sandbox.source,
    Created: <Time value={sandbox.created_at} />,
    [sandbox.on_timeout === "suspend" ? "Suspends" : "Expires"]: expires(sandbox) && <Expiry sandbox={sandbox} />,
    Timeout: sandbox.soft_timeout && expires(sandbox) && "Postponed while it is in use",
    "Deleted if suspended for": !!sandbox.keep_suspended_seconds && duration(1000 * sandbox.keep_suspended_seconds),
    "Deleted unless resumed": sandbox.kept_until && <Time value={sandbox.kept_until} />,
    Metadata: pairs(metadata).length > 0 && <Chips values={pairs(metadata)} />,
  };
  const activity = (
    <>
      {sandbox.state === "running" && <Metrics id={id} />}
      <Timeline id={id} />
    </>
  );
  const egress = (
    <>
      <Toolbar about="What this sandbox may reach, and what it has been refused.">
        {may("member") && sandbox.state !== "lost" && (
          <Opener label="Edit the policy" dialog={<SandboxPolicyDialog sandbox={sandbox} />} />
        )}
      </Toolbar>
      <Policy network={sandbox.network} />
      <Refusals sandbox={id} />
    </>
  );
  const whileRunning = (view: VNode): VNode => <WhileRunning sandbox={sandbox}>{view}</WhileRunning>;
  return (
    <>
      <ExpiryWarning sandbox={sandbox} />
      <Facts facts={facts} />
      <Tabs
        base={`/sandboxes/${id}`}
        tabs={[
          { path: "", title: "Activity", view: activity },
          { path: "terminal", title: "Terminal", role: "member", view: whileRunning(<Terminal id={id} />) },
          { path: "files", title: "Files", role: "member", view: whileRunning(<Files id={id} />) },
          { path: "screen", title: "Screen", role: "member", view: whileRunning(<Desktop id={id} />) },
          { path: "egress", title: "Egress", view: egress },
          { path: "snapshots", title: "Snapshots", view: <Snapshots sandbox={id} /> },
        ]}
      />
    </>
  );
}

function Ended({ id }: { id: string }): VNode {
  const query = useData(["sandboxes", id, "ended"], (signal) => api.listSandboxes({ id, state: "ended", signal }));
  const facts = (sandbox: types.Sandbox): Record<string, ComponentChildren> => ({
    Ended: <Time value={sandbox.ended_at} />,
    "Ended by": endedBy(sandbox),
    Template: sandbox.image || sandbox.template,
    Size: size(sandbox),
    Tenant: tenantName(sandbox.tenant),
    Owner: sandbox.owner,
    Created: <Time value={sandbox.created_at} />,
    Metadata: pairs(sandbox.metadata).length > 0 && <Chips values={pairs(sandbox.metadata)} />,
  });
  return (
    <Page title={id} parent={parent} badge={query.data?.sandboxes[0] && <Status value="deleted" />}>
      <Loaded query={query}>
        {({ sandboxes: [sandbox] }) =>
          sandbox ? (
            <>
              <Facts facts={facts(sandbox)} />
              <Timeline id={id} />
            </>
          ) : (
            <Empty title="There is no such sandbox">Check its id. It may be another's, or have ended long ago.</Empty>
          )
        }
      </Loaded>
    </Page>
  );
}

export function SandboxPage({ id }: { id: string }): VNode {
  const query = useData(["sandboxes", id], (signal) => api.getSandbox(id, { signal }));
  const sandbox = query.data;
  if (query.error instanceof NotFoundError) return <Ended id={id} />;
  return (
    <Page
      title={id}
      parent={parent}
      badge={sandbox && <Status value={sandbox.state} />}
      actions={sandbox && may("member") && <Actions sandbox={sandbox} />}
    >
      <Loaded query={query}>{(loaded) => <Details sandbox={loaded} />}</Loaded>
    </Page>
  );
}
