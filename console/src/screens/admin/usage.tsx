import type { VNode } from "preact";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
import { useData } from "../../api/data";
import { Action } from "../../ui/buttons";
import { Field } from "../../ui/fields";
import { bytes, count, tenantName } from "../../ui/format";
import { Filters, useSearch } from "../../ui/listing";
import { Toolbar } from "../../ui/page";
import { save } from "../../ui/save";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { PeriodFields, usePeriod } from "./period";

function hours(seconds: number): string {
  return count(seconds / 3600, 2);
}

const mostShown = 1000;

function UsageTable({ report, grouped }: { report: types.UsageReport; grouped: boolean }): VNode {
  const { total } = report;
  const all = grouped ? (report.groups ?? []) : report.tenants;
  const rows = all.slice(0, mostShown);
  const name = (row: types.Usage): string => (grouped ? row.group || "(none)" : tenantName(row.tenant));
  return (
    <>
      <Table
        rows={rows.length > 1 ? [...rows, total] : rows}
        rowKey={(_, index) => index}
        empty={<Empty title="No use in this period">Choose a longer period, or another tenant.</Empty>}
        columns={[
          {
            title: grouped ? "Group" : "Tenant",
            kind: "wide",
            cell: (row) => (row === total ? <strong>Total</strong> : name(row)),
          },
          { title: "Sandbox-hours", kind: "number", cell: (row) => hours(row.sandbox_seconds) },
          { title: "vCPU-hours", kind: "number", cell: (row) => hours(row.vcpu_seconds) },
          { title: "Memory GiB-hours", kind: "number", cell: (row) => hours(row.gib_seconds) },
          { title: "Storage GiB-hours", kind: "number", cell: (row) => hours(row.storage_gib_seconds) },
          { title: "Sent", kind: "number", cell: (row) => bytes(row.sent_bytes) },
          { title: "Received", kind: "number", cell: (row) => bytes(row.received_bytes) },
        ]}
      />
      {all.length > mostShown && (
        <p class="muted">
          These are {count(mostShown)} of {count(all.length)}. The CSV has all.
        </p>
      )}
    </>
  );
}

export function Usage(): VNode {
  const { tenant, group } = useSearch();
  const group_by = group && (group === "owner" ? group : `metadata.${group.replace(/^metadata\./, "")}`);
  const filter = { tenant, group_by, ...usePeriod() };
  const query = useData(["usage", filter], (signal) => api.getUsage({ ...filter, signal }), 60_000);
  async function download(): Promise<void> {
    const chunks: Uint8Array<ArrayBuffer>[] = [];
    for await (const chunk of api.exportUsage(filter)) chunks.push(chunk);
    save("usage.csv", chunks);
  }
  return (
    <>
      <Filters>
        <Field label="Tenant" name="tenant" initial={tenant} />
        <Field
          label="Group by"
          name="group"
          initial={group}
          placeholder="owner, or a metadata key"
          suggestions={["owner"]}
        />
        <PeriodFields />
      </Filters>
      <Toolbar about="Time counts while a sandbox is running or paused. Bytes are those between the gateway and other hosts.">
        <Action label="Download as CSV" run={download} />
      </Toolbar>
      <Loaded query={query}>{(report) => <UsageTable report={report} grouped={Boolean(group)} />}</Loaded>
    </>
  );
}
