import type { VNode } from "preact";
import { Link } from "wouter-preact";
import type * as types from "#sdk/types";
import { api } from "../api/client";
import { useData } from "../api/data";
import { may } from "../api/session";
import { count, plural, sentence, tenantName } from "../ui/format";
import { Card } from "../ui/page";
import { staleImage } from "../ui/time";

/** An automatic pool needs a few creates to grow. */
const leastCreates = 3;
const recentMs = 15 * 60_000;

interface Problem {
  text: string;
  href: string;
  link: string;
}

function ofCreates({ failures, sandboxes }: types.Overview): Problem[] {
  const problems = failures.map(({ count, message }) => ({
    text: `${plural(count, "create")} failed: ${message}`,
    href: "/admin/audit?action=sandbox.create",
    link: "Audit log",
  }));
  if (sandboxes.lost) {
    const text = `${plural(sandboxes.lost, "sandbox is", "sandboxes are")} lost`;
    problems.push({ text, href: "/sandboxes?state=lost", link: "See why" });
  }
  return problems;
}

function ofPools(pools: types.PoolDemand[]): Problem[] {
  const short = pools.filter((pool) => pool.short && !pool.unnamed && (pool.max > 0 || pool.creates >= leastCreates));
  return short.map(({ template, tenant, max, misses, creates }) => {
    const subject = tenant ? `${template} in ${tenant}` : template;
    const share = `${count(misses)} of ${plural(creates, "create")}`;
    const text = max
      ? `The pool of ${subject} was empty for ${share}`
      : `There is no pool of ${subject}, so ${share} waited`;
    return { text, href: "/templates/pools", link: "Pools" };
  });
}

function ofImages(stale: types.StaleImage[]): Problem[] {
  return stale.map((each) => ({
    text: staleImage(`${each.image} of the tenant ${tenantName(each.tenant)}`, each),
    href: "/templates/images",
    link: "Images",
  }));
}

function ofHosts(hosts: types.Host[]): Problem[] {
  const inFleet = hosts.filter((host) => !host.revoked);
  const down = inFleet.filter((host) => !host.alive);
  const closed = inFleet.filter((host) => host.alive && host.closed_reason);
  const texts = [];
  if (down.length > 0) texts.push(`${plural(down.length, "host is", "hosts are")} not answering`);
  if (closed.length > 0)
    texts.push(`${plural(closed.length, "host is", "hosts are")} closed: ${closed[0].closed_reason}`);
  if (inFleet.length > 0 && inFleet.every((host) => host.draining)) texts.push("Every host is drained");
  return texts.map((text) => ({ text, href: "/admin/hosts", link: "Hosts" }));
}

function ofBuilds(failed: types.Build[]): Problem[] {
  const recent = failed.filter((build) => Date.now() - Date.parse(build.created_at) < recentMs);
  return recent.map((build) => ({
    text: `The build of ${build.image || build.names.join(", ")} failed`,
    href: `/templates/builds/${build.id}`,
    link: "Log",
  }));
}

export function Problems({ overview }: { overview: types.Overview }): VNode {
  const hosts = useData(["problems", "hosts"], async (signal) => (may("operator") ? api.listHosts({ signal }) : null));
  const builds = useData(["problems", "builds"], (signal) => api.listBuilds({ status: "failed", limit: 3, signal }));
  const problems = [
    ...ofHosts(hosts.data?.hosts ?? []),
    ...ofCreates(overview),
    ...ofPools(overview.pools),
    ...ofImages(overview.stale_images ?? []),
    ...ofBuilds(builds.data?.builds ?? []),
  ];
  const failure = hosts.error ?? builds.error;
  return (
    <Card title="Needs attention">
      {failure && <p class="muted">Hosts and builds could not be checked: {failure.message}.</p>}
      {!failure && problems.length === 0 && <p class="muted">Nothing is wrong.</p>}
      <ul class="problems">
        {problems.map(({ text, href, link }) => (
          <li key={text + href}>
            <span>{sentence(text)}</span>
            <Link href={href}>{link}</Link>
          </li>
        ))}
      </ul>
    </Card>
  );
}
