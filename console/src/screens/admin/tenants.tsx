import type { VNode } from "preact";
import type * as types from "#sdk/types";
import { api, apiAs } from "../../api/client";
import { useData } from "../../api/data";
import { actAs, identity, may } from "../../api/session";
import { Destructive, Opener } from "../../ui/buttons";
import { Dialog } from "../../ui/dialog";
import { Checkbox, Field, Row } from "../../ui/fields";
import { bytes, count, duration, mebibyte, none, tenantName } from "../../ui/format";
import { Pager, pageSize, useSearch } from "../../ui/listing";
import { Toolbar } from "../../ui/page";
import { Empty, Loaded } from "../../ui/states";
import { type Column, Table } from "../../ui/table";
import { daySeconds, type Values } from "../../ui/values";
import { TenantPolicyDialog } from "../policy";

const limitLabels: Record<keyof types.Limits, string> = {
  sandboxes: "Sandboxes",
  vcpus: "vCPUs",
  memory_mib: "Memory in MiB",
  storage_mib: "Storage in MiB",
  creates_per_second: "Creates a second",
  lifetime_seconds: "Lifetime in seconds",
};
const limitNames = Object.keys(limitLabels) as (keyof types.Limits)[];

function TenantDialog({ tenant }: { tenant?: types.Tenant }): VNode {
  const own = identity.value?.tenant;
  async function save(values: Values): Promise<void> {
    const path = tenant?.path ?? values.text("path");
    await api.putTenant(path, {
      limits: Object.fromEntries(limitNames.map((name) => [name, values.number(name)])),
      network: tenant?.network,
      hide_commands: values.checked("hide"),
      package_cache: values.checked("cache"),
      if_version: tenant?.version ?? 0,
    });
  }
  return (
    <Dialog title={tenant ? `Limits of ${tenantName(tenant.path)}` : "Add a tenant"} action="Save" submit={save}>
      {!tenant && <Field label="Path" name="path" initial={own && `${own}/`} placeholder="acme/ci" required />}
      <Row>
        {limitNames.map((name) => (
          <Field
            key={name}
            label={limitLabels[name]}
            name={name}
            api={name}
            type="number"
            min={0}
            step="any"
            initial={tenant?.limits[name]}
            placeholder="no limit"
          />
        ))}
      </Row>
      <Checkbox label="Keep command lines out of history" name="hide" initial={tenant?.hide_commands} />
      <Checkbox label="Keep downloaded packages on each host" name="cache" initial={tenant?.package_cache} />
    </Dialog>
  );
}

const retentionLabels: Record<keyof types.Retention, string> = {
  snapshot_seconds: "Days to keep snapshots",
  suspended_seconds: "Days to keep suspended sandboxes",
};
const retentionNames = Object.keys(retentionLabels) as (keyof types.Retention)[];

function RetentionDialog({ tenant }: { tenant: types.Tenant }): VNode {
  const days = (name: keyof types.Retention): number | undefined =>
    (tenant.retention?.[name] ?? 0) / daySeconds || undefined;
  function save(values: Values): Promise<unknown> {
    // An untouched field is not sent, so that it cannot undo another's change.
    const edited = retentionNames.filter((name) => values.number(name) !== days(name));
    return apiAs(tenant.path).setRetention(Object.fromEntries(edited.map((name) => [name, values.days(name) ?? 0])));
  }
  return (
    <Dialog title={`Retention of ${tenantName(tenant.path)}`} action="Save" submit={save}>
      {retentionNames.map((name) => (
        <Field
          key={name}
          label={retentionLabels[name]}
          name={name}
          api={name}
          scale={daySeconds}
          type="number"
          min={0}
          step="any"
          initial={days(name)}
          placeholder="for ever"
        />
      ))}
      <p class="muted">This holds for what is stored from now on, here and in the tenants below.</p>
    </Dialog>
  );
}

function limitColumn(title: string, name: keyof types.Use, format: (n: number) => string): Column<types.Tenant> {
  function cell({ use, limits }: types.Tenant): VNode {
    const limit = limits[name];
    return (
      <span>
        {format(use[name])}
        {typeof limit === "number" && <span class="muted"> of {format(limit)}</span>}
      </span>
    );
  }
  return { title, kind: "number", cell };
}

function otherLimits({ limits, retention }: types.Tenant): string {
  const { creates_per_second: rate, lifetime_seconds: life } = limits;
  const texts = [
    typeof rate === "number" && `${count(rate, 3)} creates a second`,
    life && `a lifetime of ${duration(1000 * life)}`,
    retention?.snapshot_seconds && `snapshots for ${duration(1000 * retention.snapshot_seconds)}`,
    retention?.suspended_seconds && `suspended for ${duration(1000 * retention.suspended_seconds)}`,
  ];
  return texts.filter(Boolean).join(", ") || none;
}

const mebibytes = (value: number): string => bytes(value * mebibyte);
const limitColumns = [
  limitColumn("Sandboxes", "sandboxes", count),
  limitColumn("vCPUs", "vcpus", count),
  limitColumn("Memory", "memory_mib", mebibytes),
  limitColumn("Storage", "storage_mib", mebibytes),
  { title: "Other limits", kind: "wide", cell: otherLimits } satisfies Column<types.Tenant>,
];

function TenantActions({ tenant }: { tenant: types.Tenant }): VNode {
  const { path } = tenant;
  const below = path !== identity.value?.tenant;
  return (
    <>
      {below && (
        <button type="button" onClick={() => actAs(path)}>
          Act as
        </button>
      )}
      {may(below ? "admin" : "operator") && <Opener label="Limits" dialog={<TenantDialog tenant={tenant} />} />}
      {may(below ? "admin" : "operator") && <Opener label="Policy" dialog={<TenantPolicyDialog tenant={tenant} />} />}
      {may("admin") && <Opener label="Retention" dialog={<RetentionDialog tenant={tenant} />} />}
      {below && may("admin") && (
        <Destructive label="Delete" question={`Delete the tenant ${path}?`} run={() => api.deleteTenant(path)}>
          Its keys and secrets are deleted with it. It must hold nothing else.
        </Destructive>
      )}
    </>
  );
}

export function Tenants(): VNode {
  const { cursor } = useSearch();
  const query = useData(["tenants", cursor], (signal) => api.listTenants({ cursor, limit: pageSize, signal }));
  return (
    <>
      <Toolbar about="What a tenant uses counts against its own limits and against those of each tenant above it.">
        {may("admin") && <Opener label="Add a tenant" dialog={<TenantDialog />} primary />}
      </Toolbar>
      <Loaded query={query}>
        {({ tenants, next }) => (
          <>
            <Table
              rows={tenants}
              rowKey={(each) => each.path}
              empty={<Empty title="No more tenants">Go back to the first page.</Empty>}
              columns={[
                { title: "Tenant", kind: "wide", cell: (each) => <strong>{tenantName(each.path)}</strong> },
                ...limitColumns,
                { title: "Actions", kind: "actions", cell: (each) => <TenantActions tenant={each} /> },
              ]}
            />
            <Pager next={next} rows={tenants} />
          </>
        )}
      </Loaded>
    </>
  );
}
