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
import { Chips, count, endedBy, none, Owner, pairs, plural, SandboxLink, Status, size, Tenant } from "../ui/format";
import { Filters, Pager, pageSize, useSearch } from "../ui/listing";
import { Page } from "../ui/page";
import { Empty, Loaded } from "../ui/states";
import { type Column, Table } from "../ui/table";
import { Expiry, Time } from "../ui/time";
import { parseFilter } from "../ui/values";
import { CreateDialog, useTemplateNames } from "./create";

const states = ["", "running", "paused", "suspended", "lost", "ended"];
const largestPage = 1000;
/** The API counts no further. */
const mostCounted = 100_000;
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

type Filter = Pick<
  NonNullable<Parameters<typeof api.listSandboxes>[0]>,
  "state" | "template" | "owner" | "id" | "metadata"
>;

async function allMatching(filter: Filter): Promise<string[]> {
  const ids: string[] = [];
  let cursor: string | undefined;
  do {
    const page = await api.listSandboxes({ ...filter, cursor, limit: largestPage });
    ids.push(...page.sandboxes.map((each) => each.id));
    cursor = page.next;
  } while (cursor);
  return ids;
}

function BulkActions({
  ids,
  total,
  selectAll,
}: {
  ids: string[];
  total: number;
  selectAll: () => Promise<void>;
}): VNode {
  const chosen = plural(ids.length, "sandbox", "sandboxes");
  return (
    <section class="selection" aria-label="Selection">
      <strong>
        {count(ids.length)} of {count(Math.max(total, ids.length))} selected
      </strong>
      {ids.length < total && <Action label="Select all that match" run={selectAll} />}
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

function columns(ended: boolean): (Column<types.Sandbox> | false)[] {
  return [
    { title: "Sandbox", cell: (each) => <SandboxLink id={each.id} /> },
    { title: "State", cell: (each) => <Status value={each.state} /> },
    {
      title: "Template",
      cell: (each) => (
        <span class="clipped" title={size(each)}>
          {each.image || each.template || none}
        </span>
      ),
    },
    { title: "Tenant", cell: (each) => <Tenant path={each.tenant} /> },
    { title: "Owner", cell: (each) => <Owner name={each.owner} /> },
    !ended && { title: "Created", cell: (each) => <Time value={each.created_at} /> },
    !ended && { title: "Expires", cell: (each) => <Expiry sandbox={each} /> },
    ended && { title: "Ended", cell: (each) => <Time value={each.ended_at} /> },
    ended && { title: "Ended by", cell: (each) => <Owner name={endedBy(each)} /> },
    { title: "Metadata", kind: "wide", cell: (each) => <Chips values={pairs(each.metadata)} /> },
  ];
}

function SandboxTable({ list, filter }: { list: types.SandboxList; filter: Filter }): VNode {
  const { sandboxes } = list;
  const total = list.total ?? sandboxes.length;
  const ended = filter.state === "ended";
  const search = useSearchText();
  const [marked, setMarked] = useState<string[]>([]);
  // Those that matched when all were selected. One that is created later is not among them.
  const [all, setAll] = useState<string[] | undefined>(undefined);
  function mark(ids: string[]): void {
    setMarked(ids);
    setAll(undefined);
  }
  useEffect(() => mark([]), [search]);
  const listed = sandboxes.map((each) => each.id);
  const onPage = listed.filter((id) => (all ?? marked).includes(id));
  // An action touches only what is on the screen, unless the person has asked for all.
  const selected = all && onPage.length > 0 ? all : onPage;

  const select: Column<types.Sandbox> = {
    title: "Select",
    kind: "select",
    header: (
      <input
        type="checkbox"
        aria-label="Select all on this page"
        checked={onPage.length === listed.length}
        onChange={(event) => mark(event.currentTarget.checked ? listed : [])}
      />
    ),
    cell: ({ id }) => (
      <input
        type="checkbox"
        aria-label={`Select ${id}`}
        checked={onPage.includes(id)}
        onChange={(event) => mark(event.currentTarget.checked ? [...onPage, id] : onPage.filter((each) => each !== id))}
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
      {total > 0 && (
        <p class="muted">
          {plural(total, "sandbox", "sandboxes")}
          {total >= mostCounted && " or more"}
        </p>
      )}
      <Table
        rows={sandboxes}
        rowKey={(each) => each.id}
        columns={[may("member") && !ended && select, ...columns(ended)]}
        empty={empty}
      />
      {selected.length > 0 && (
        <BulkActions ids={selected} total={total} selectAll={() => allMatching(filter).then(setAll)} />
      )}
    </>
  );
}

export function Sandboxes(): VNode {
  const { state, template, owner, id, metadata, cursor } = useSearch();
  const templates = useTemplateNames();
  const query = useData(["sandboxes", { state, template, owner, id, metadata, cursor }], async (signal) => {
    const filter = { state, template, owner, id, metadata: parseFilter(metadata) };
    return { filter, list: await api.listSandboxes({ ...filter, cursor, limit: pageSize, total: true, signal }) };
  });
  return (
    <Page
      title="Sandboxes"
      actions={may("member") && <Opener label="Create a sandbox" dialog={<CreateDialog />} primary />}
    >
      <Filters>
        <Select label="State" name="state" options={states} initial={state} />
        <Field label="Template" name="template" initial={template} suggestions={templates} />
        <Field label="Owner" name="owner" initial={owner} suggestions={["me"]} />
        <Field label="Id" name="id" initial={id} />
        <Field label="Metadata" name="metadata" initial={metadata} placeholder="key=value, other=value" />
      </Filters>
      <Loaded query={query}>
        {({ list, filter }) => (
          <>
            <SandboxTable list={list} filter={filter} />
            <Pager next={list.next} rows={list.sandboxes} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
