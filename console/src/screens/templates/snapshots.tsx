import type { VNode } from "preact";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
import { useData } from "../../api/data";
import { may } from "../../api/session";
import { Destructive, Opener } from "../../ui/buttons";
import { Dialog } from "../../ui/dialog";
import { Field, TextArea } from "../../ui/fields";
import { bytes, Chips, Owner, pairs, plural, SandboxLink } from "../../ui/format";
import { Filters, Pager, pageSize, useSearch } from "../../ui/listing";
import { Toolbar } from "../../ui/page";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { Time } from "../../ui/time";
import { notify } from "../../ui/toast";
import { daySeconds, parseFilter, type Values } from "../../ui/values";
import { CreateDialog } from "../create";

export function SnapshotFields({ snapshot }: { snapshot?: types.Snapshot }): VNode {
  const metadata = pairs(snapshot?.metadata ?? {}).join("\n");
  return (
    <>
      <TextArea label="Metadata" name="metadata" initial={metadata} hint="One key=value on each line." />
      <Field
        label="Days to keep it"
        name="days"
        api="expires_seconds"
        scale={daySeconds}
        type="number"
        min={0}
        step="any"
        placeholder={snapshot ? "unchanged" : "0"}
        hint="From now. 0 is for as long as its tenant keeps snapshots."
      />
    </>
  );
}

function EditDialog({ snapshot, name }: { snapshot: types.Snapshot; name: string }): VNode {
  function save(values: Values): Promise<unknown> {
    // Untouched metadata is not sent, so that it cannot undo another's change.
    const isEdited = values.text("metadata") !== pairs(snapshot.metadata ?? {}).join("\n");
    const metadata = isEdited ? values.pairs("metadata") : undefined;
    return api.updateSnapshot(snapshot.id, { metadata, expires_seconds: values.days("days") });
  }
  return (
    <Dialog title={`The snapshot ${name}`} action="Save" submit={save}>
      <SnapshotFields snapshot={snapshot} />
    </Dialog>
  );
}

function DeleteMatching({ sandbox, owner, metadata }: Record<string, string | undefined>): VNode {
  async function remove(): Promise<void> {
    const { deleted } = await api.deleteSnapshots({ sandbox, owner, metadata: parseFilter(metadata) });
    notify(`Deleted ${plural(deleted, "snapshot")}.`);
  }
  const filter = [sandbox && `of ${sandbox}`, owner && `owned by ${owner}`, metadata && `with ${metadata}`];
  return (
    <Destructive
      label="Delete all that match"
      question={`Delete all snapshots ${filter.filter(Boolean).join(", ")}?`}
      run={remove}
    >
      That includes those on other pages. Running sandboxes are not touched.
    </Destructive>
  );
}

function SnapshotActions({ snapshot, own }: { snapshot: types.Snapshot; own: boolean }): VNode {
  const { id, sandbox } = snapshot;
  const name = snapshot.names[0] ?? id;
  const rollBack = (): Promise<unknown> => api.rollBackSandbox(sandbox, { snapshot: id });
  return (
    <>
      <Opener label="Start" dialog={<CreateDialog template={id} snapshot />} />
      {own && (
        <Destructive
          label="Roll back"
          question={`Roll back to the snapshot ${name}?`}
          run={rollBack}
          done="It is rolled back."
        >
          All that the sandbox has done since the snapshot is lost, apart from changes to its volumes.
        </Destructive>
      )}
      <Opener label="Edit" dialog={<EditDialog snapshot={snapshot} name={name} />} />
      <Destructive label="Delete" question={`Delete the snapshot ${name}?`} run={() => api.deleteSnapshot(id)}>
        Nothing can start from it or roll back to it any more. Running sandboxes are not touched.
      </Destructive>
    </>
  );
}

/** Lists the snapshots of one sandbox, or of all. */
export function Snapshots({ sandbox }: { sandbox?: string }): VNode {
  const { cursor, owner, metadata } = useSearch();
  const query = useData(["snapshots", { sandbox, owner, metadata, cursor }], async (signal) =>
    api.listSnapshots({ sandbox, owner, metadata: parseFilter(metadata), cursor, limit: pageSize, signal }),
  );
  const isFiltered = Boolean(owner || metadata);
  const empty = isFiltered ? (
    <Empty title="No snapshot matches">Change or clear the filters.</Empty>
  ) : (
    <Empty title="No snapshots">Take one of a running sandbox, to copy it or roll it back later.</Empty>
  );
  return (
    <>
      <Filters>
        <Field label="Owner" name="owner" initial={owner} suggestions={["me"]} />
        <Field label="With the metadata" name="metadata" initial={metadata} placeholder="key=value, other=value" />
      </Filters>
      <Loaded query={query}>
        {({ snapshots, next }) => (
          <>
            {isFiltered && snapshots.length > 0 && may("member") && (
              <Toolbar about="These match the filters.">
                <DeleteMatching sandbox={sandbox} owner={owner} metadata={metadata} />
              </Toolbar>
            )}
            <Table
              rows={snapshots}
              rowKey={(each) => each.id}
              empty={empty}
              columns={[
                { title: "Snapshot", cell: (each) => <span class="id">{each.id}</span> },
                {
                  title: "Names and metadata",
                  kind: "wide",
                  cell: (each) => <Chips values={[...each.names, ...pairs(each.metadata ?? {})]} />,
                },
                !sandbox && { title: "Sandbox", cell: (each) => <SandboxLink id={each.sandbox} /> },
                { title: "Owner", cell: (each) => <Owner name={each.owner} /> },
                {
                  title: "Stored",
                  kind: "number",
                  cell: (each) => bytes(each.stored_bytes) + (each.memory ? "" : ", disk only"),
                },
                { title: "Taken", cell: (each) => <Time value={each.created_at} /> },
                { title: "Expires", cell: (each) => <Time value={each.expires_at} /> },
                may("member") && {
                  title: "Actions",
                  kind: "actions",
                  cell: (each) => <SnapshotActions snapshot={each} own={Boolean(sandbox)} />,
                },
              ]}
            />
            <Pager next={next} rows={snapshots} />
          </>
        )}
      </Loaded>
    </>
  );
}
