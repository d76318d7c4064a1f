import type { VNode } from "preact";
import type * as types from "#sdk/types";
import { api, apiAs } from "../../api/client";
import { useData } from "../../api/data";
import { may } from "../../api/session";
import { Opener } from "../../ui/buttons";
import { Dialog } from "../../ui/dialog";
import { Field, Row } from "../../ui/fields";
import { count, size, Tenant } from "../../ui/format";
import { Toolbar } from "../../ui/page";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import type { Values } from "../../ui/values";
import { useTemplateNames } from "../create";

/** Sizes a pool, or makes one for a template at its own size. */
export function PoolDialog({ pool }: { pool?: Partial<types.Pool> }): VNode {
  const templates = useTemplateNames();
  const { tenant, template, image, vcpus, memory_mib, disk_mib, min, max } = pool ?? {};
  function save(values: Values): Promise<unknown> {
    const request = { vcpus, memory_mib, disk_mib, min: values.number("min"), max: values.number("max") };
    const owner = tenant === undefined ? api : apiAs(tenant);
    return image ? owner.setImagePool(request, { image }) : owner.setPool(template ?? values.text("template"), request);
  }
  return (
    <Dialog
      title={pool ? `The pool of ${image || template}${tenant ? ` in ${tenant}` : ""}` : "Add a pool"}
      action="Save"
      submit={save}
      done="The pool is set."
    >
      {!pool && <Field label="Template" name="template" suggestions={templates} required />}
      <Row>
        <Field label="At least" name="min" api="min" type="number" min={0} initial={min} required />
        <Field
          label="At most"
          name="max"
          api="max"
          type="number"
          min={0}
          initial={max || undefined}
          placeholder="the same"
        />
      </Row>
      <p class="muted">Each host keeps this many warm, and follows demand between the two. Set 0 to end the pool.</p>
    </Dialog>
  );
}

/** The root's pool has no tenant, and stays the root's while the operator acts as another. */
export function SizeButton({ pool }: { pool: types.Pool }): VNode {
  return <Opener label="Size" dialog={<PoolDialog pool={{ tenant: "", ...pool }} />} />;
}

export function Pools(): VNode {
  const query = useData(["pools"], (signal) => api.listPools({ signal }), 2000);
  return (
    <>
      <Toolbar about="A create is fastest when a pool has a sandbox ready. Only the operator can size a pool.">
        {may("operator") && <Opener label="Add a pool" dialog={<PoolDialog />} />}
      </Toolbar>
      <Loaded query={query}>
        {({ pools }) => (
          <Table
            rows={pools}
            rowKey={(_, index) => index}
            empty={<Empty title="No pools">Add one for each template that must start at once.</Empty>}
            columns={[
              { title: "Template", kind: "wide", cell: (pool) => pool.template },
              { title: "Tenant", cell: (pool) => <Tenant path={pool.tenant} /> },
              { title: "Size", cell: size },
              { title: "At least", kind: "number", cell: (pool) => count(pool.min) },
              { title: "At most", kind: "number", cell: (pool) => count(pool.max) },
              { title: "Ready on all hosts", kind: "number", cell: (pool) => count(pool.ready) },
              may("operator") && {
                title: "Actions",
                kind: "actions",
                cell: (pool) => <SizeButton pool={pool} />,
              },
            ]}
          />
        )}
      </Loaded>
    </>
  );
}
