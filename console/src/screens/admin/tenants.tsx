import type { VNode } from "preact";
import { NotFoundError } from "#sdk/errors";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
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
import type { Values } from "../../ui/values";

const limitLabels: Record<keyof types.Limits, string> = {
  sandboxes: "Sandboxes",
  vcpus: "vCPUs",
  memory_mib: "Memory in MiB",
  storage_mib: "Storage in MiB",
  creates_per_second: "Creates a second",
  lifetime_seconds: "Lifetime in seconds",
};
const limitNames = Object.keys(limitLabels) as (keyof types.Limits)[];

/** The route creates or replaces, and a person who adds a tenant does not mean to replace one. */
async function refuseIfExists(path: string): Promise<void> {
  try {
    await api.getTenant(path);
  } catch (error) {
    if (error instanceof NotFoundError) return;
    throw error;
  }
  throw new Error(`the tenant ${path} exists already; edit it in the list`);
}

function TenantDialog({ tenant }: { tenant?: types.Tenant }): VNode {
  const own = identity.value?.tenant;
  async function save(values: Values): Promise<void> {
    const path = tenant?.path ?? values.text("path");
    if (!tenant) await refuseIfExists(path);
    // The route replaces the network policy too, so the newest one is sent back as it is.
    const current = tenant && (await api.getTenant(path));
    await api.putTenant(path, {
      limits: Object.fromEntries(limitNames.map((name) => [name, values.number(name)])),
      network: current?.network,
      hide_commands: values.checked("hide"),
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

function otherLimits({ limits }: types.Tenant): string {
  const { creates_per_second: rate, lifetime_seconds: life } = limits;
  const texts = [
    typeof rate === "number" && `${count(rate, 3)} creates a second`,
    life && `a lifetime of ${duration(1000 * life)}`,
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
