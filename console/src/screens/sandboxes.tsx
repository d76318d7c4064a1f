import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { useSearch as useSearchText } from "wouter-preact";
import { NotFoundError } from "#sdk/errors";
import type * as types from "#sdk/types";
import { api } from "../api/client";
import { useData } from "../api/data";
import { may } from "../api/session";
import { Action, Destructive, Opener } from "../ui/buttons";
import { Field, Select } from "../ui/fields";
import { Chips, count, none, pairs, plural, SandboxLink, Status, size, Tenant } from "../ui/format";
import { Filters, Pager, pageSize, useSearch } from "../ui/listing";
import { Page } from "../ui/page";
import { Empty, Loaded } from "../ui/states";
import { type Column, Table } from "../ui/table";
import { Expiry, Time } from "../ui/time";
import { parseFilter } from "../ui/values";
import { CreateDialog, useTemplateNames } from "./create";

const states = ["", "running", "paused", "suspended", "lost"];
/** This leaves the browser connections for its streams and its polling. */
const changesAtOnce = 3;

/** Goes on after a failure, and then says how many failed. */
async function forEach(ids: string[], action: (id: string) => Promise<unknown>): Promise<void> {
  const queue = ids.values();
  const failures: string[] = [];
  async function work(): Promise<void> {
    for (const id of queue) {
      await action(id).catch((error: Error) => failures.push(error.message));
    }
  }
  await Promise.all(Array.from({ length: changesAtOnce }, work));
  if (failures.length > 0) throw new Error(`${failures.length} of ${ids.length} failed; the first: ${failures[0]}`);
}

async function deleteIfThere(id: string): Promise<void> {
  try {
    await api.deleteSandbox(id);
  } catch (error) {
    if (!(error instanceof NotFoundError)) throw error;
  }
}

function BulkActions({ ids }: { ids: string[] }): VNode {
  const chosen = plural(ids.length, "sandbox", "sandboxes");
  return (
    <section class="selection" aria-label="Selection">
      <strong>{count(ids.length)} selected</strong>
      <Action label="Suspend" run={() => forEach(ids, (id) => api.suspendSandbox(id))} done={`Suspended ${chosen}.`} />
      <Action label="Resume" run={() => forEach(ids, (id) => api.resumeSandbox(id))} done={`Resumed ${chosen}.`} />
      <Destructive
        label="Delete"
        question={`Delete ${chosen}?`}
        run={() => forEach(ids, deleteIfThere)}
        done={`Deleted ${chosen}.`}
      >
        Their files and processes are lost. Their snapshots and their history stay.
      </Destructive>
    </section>
  );
}

const columns: Column<types.Sandbox>[] = [
  { title: "Sandbox", cell: (each) => <SandboxLink id={each.id} /> },
  { title: "State", cell: (each) => <Status value={each.state} /> },
  { title: "Template", cell: (each) => <span class="clipped">{each.image || each.template || none}</span> },
  { title: "Tenant", cell: (each) => <Tenant path={each.tenant} /> },
  { title: "Size", cell: size },
  { title: "Created", cell: (each) => <Time value={each.created_at} /> },
  { title: "Expires", cell: (each) => <Expiry sandbox={each} /> },
  { title: "Metadata", kind: "wide", cell: (each) => <Chips values={pairs(each.metadata)} /> },
];

function SandboxTable({ sandboxes }: { sandboxes: types.Sandbox[] }): VNode {
  const search = useSearchText();
  const [marked, setMarked] = useState<string[]>([]);
  useEffect(() => setMarked([]), [search]);
  const listed = sandboxes.map((each) => each.id);
  // An action touches only what is on the screen.
  const selected = listed.filter((id) => marked.includes(id));

  const select: Column<types.Sandbox> = {
    title: "Select",
    kind: "select",
    header: (
      <input
        type="checkbox"
        aria-label="Select all on this page"
        checked={selected.length === listed.length}
        onChange={(event) => setMarked(event.currentTarget.checked ? listed : [])}
      />
    ),
    cell: ({ id }) => (
      <input
        type="checkbox"
        aria-label={`Select ${id}`}
        checked={selected.includes(id)}
        onChange={(event) =>
          setMarked(event.currentTarget.checked ? [...selected, id] : selected.filter((each) => each !== id))
        }
      />
    ),
  };
  const empty = search ? (
    <Empty title="No sandbox matches">Change or clear the filters.</Empty>
  ) : (
    <Empty title="No sandboxes">
      A sandbox appears here as soon as it is created, for example by <code>hearth create</code>.
    </Empty>
  );
  return (
    <>
      <Table rows={sandboxes} rowKey={(each) => each.id} columns={[may("user") && select, ...columns]} empty={empty} />
      {selected.length > 0 && <BulkActions ids={selected} />}
    </>
  );
}

export function Sandboxes(): VNode {
  const { state, template, metadata, cursor } = useSearch();
  const templates = useTemplateNames();
  const query = useData(["sandboxes", { state, template, metadata, cursor }], async (signal) => {
    const wanted = parseFilter(metadata);
    return api.listSandboxes({ state, template, metadata: wanted, cursor, limit: pageSize, signal });
  });
  return (
    <Page
      title="Sandboxes"
      actions={may("user") && <Opener label="Create a sandbox" dialog={<CreateDialog />} primary />}
    >
      <Filters>
        <Select label="State" name="state" options={states} initial={state} />
        <Field label="Template" name="template" initial={template} suggestions={templates} />
        <Field label="Metadata" name="metadata" initial={metadata} placeholder="key=value, other=value" />
      </Filters>
      <Loaded query={query}>
        {({ sandboxes, next }) => (
          <>
            <SandboxTable sandboxes={sandboxes} />
            <Pager next={next} rows={sandboxes} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
