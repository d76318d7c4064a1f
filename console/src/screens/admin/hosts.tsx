import type { VNode } from "preact";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
import { useData } from "../../api/data";
import { Action, Destructive } from "../../ui/buttons";
import { bytes, count, mebibyte, plural, Status } from "../../ui/format";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { notify } from "../../ui/toast";

function state(host: types.Host): string {
  if (host.revoked) return "revoked";
  if (!host.alive) return "down";
  if (host.draining) return "draining";
  return host.closed_reason ? "closed" : "open";
}

async function drain(id: string): Promise<void> {
  const { moved, failed } = await api.drainHost(id);
  const reasons = Object.values(failed ?? {});
  notify(`The host is closed, and ${plural(moved, "sandbox", "sandboxes")} moved away.`);
  if (reasons.length > 0) notify(`${count(reasons.length)} could not be moved; the first: ${reasons[0]}.`, "bad");
}

function HostActions({ host }: { host: types.Host }): VNode | null {
  const { id, revoked, draining } = host;
  if (revoked) return null;
  if (draining) return <Action label="Open again" run={() => api.undrainHost(id)} done="The host is open." />;
  if (host.no_drain) return <span class="muted">A drain needs --object-store</span>;
  if (!host.alive) return null;
  return (
    <Destructive label="Drain" question={`Drain the host ${id}?`} run={() => drain(id)}>
      It takes no new sandboxes, and its own are suspended and moved to other hosts, which cuts their connections.
    </Destructive>
  );
}

export function Hosts(): VNode {
  const query = useData(["hosts"], (signal) => api.listHosts({ signal }));
  return (
    <Loaded query={query}>
      {({ hosts }) => (
        <Table
          rows={hosts}
          rowKey={(host) => host.id}
          empty={<Empty title="No hosts">Run hearth host token, and start a host with that token.</Empty>}
          columns={[
            { title: "Host", cell: (host) => <span class="id">{host.id}</span> },
            {
              title: "State",
              kind: "wide",
              cell: (host) => (
                <span>
                  <Status value={state(host)} /> {host.closed_reason}
                </span>
              ),
            },
            { title: "Address", cell: (host) => <span class="clipped">{host.address || "this node"}</span> },
            { title: "Runtime", cell: (host) => host.runtime },
            { title: "Sandboxes", kind: "number", cell: (host) => count(host.sandboxes) },
            { title: "Warm", kind: "number", cell: (host) => count(host.warm) },
            { title: "Room for", kind: "number", cell: (host) => bytes(host.free_mib * mebibyte) },
            { title: "Actions", kind: "actions", cell: (host) => <HostActions host={host} /> },
          ]}
        />
      )}
    </Loaded>
  );
}
