import type { VNode } from "preact";
import { Link } from "wouter-preact";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
import { useData } from "../../api/data";
import { Field, Select } from "../../ui/fields";
import { BuildLink, SandboxLink, Status, Tenant } from "../../ui/format";
import { Filters, Pager, pageSize, useSearch } from "../../ui/listing";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { Time } from "../../ui/time";
import { PeriodFields, usePeriod } from "./period";

const sandboxNouns = ["sandbox", "command", "file", "directory", "network", "preview", "screen"];

function Target({ entry }: { entry: types.AuditEntry }): VNode {
  const { action, target, outcome } = entry;
  const [noun] = action.split(".");
  const isID = outcome === "ok" && /^[a-z2-7]{20}$/.test(target);
  if (isID && sandboxNouns.includes(noun)) return <SandboxLink id={target} />;
  if (isID && noun === "build") return <BuildLink id={target} />;
  if (isID && action === "webhook.create")
    return (
      <Link class="id" href={`/admin/webhooks/${target}`}>
        {target}
      </Link>
    );
  return <code>{target}</code>;
}

function Actor({ entry }: { entry: types.AuditEntry }): VNode {
  const { actor, actor_name } = entry;
  return (
    <Link class="clipped" href={`/admin/audit?${new URLSearchParams({ actor })}`} title={actor}>
      {actor_name || actor}
    </Link>
  );
}

export function Audit(): VNode {
  const { tenant, actor, action, target, outcome, cursor } = useSearch();
  const filter = { tenant, actor, action, target, outcome, cursor, ...usePeriod() };
  const query = useData(["audit", filter], (signal) => api.listAudit({ ...filter, limit: pageSize, signal }), 15_000);
  return (
    <>
      <Filters>
        <Field label="Action" name="action" initial={action} placeholder="key, delete or sandbox.create" />
        <Field label="Target" name="target" initial={target} />
        <Field label="Actor" name="actor" initial={actor} placeholder="a person, or a key's id" />
        <Field label="Tenant" name="tenant" initial={tenant} />
        <Select label="Outcome" name="outcome" options={["", "ok", "denied"]} initial={outcome} />
        <PeriodFields />
      </Filters>
      <Loaded query={query}>
        {({ entries, next }) => (
          <>
            <Table
              rows={entries}
              rowKey={(entry) => entry.id}
              empty={<Empty title="No entry matches">Change or clear the filters.</Empty>}
              columns={[
                { title: "Time", cell: (entry) => <Time value={entry.time} exact /> },
                { title: "Action", cell: (entry) => <span class="clipped">{entry.action}</span> },
                { title: "Outcome", cell: (entry) => <Status value={entry.outcome} /> },
                { title: "Target", kind: "wide", cell: (entry) => <Target entry={entry} /> },
                { title: "Actor", cell: (entry) => <Actor entry={entry} /> },
                { title: "Tenant", cell: (entry) => <Tenant path={entry.tenant} /> },
                {
                  title: "Detail",
                  kind: "wide",
                  cell: (entry) => entry.detail || (entry.address && <span class="muted">From {entry.address}</span>),
                },
              ]}
            />
            <Pager next={next} rows={entries} />
          </>
        )}
      </Loaded>
    </>
  );
}
