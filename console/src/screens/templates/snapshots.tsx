import type { VNode } from "preact";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
import { useData } from "../../api/data";
import { may } from "../../api/session";
import { Destructive, Opener } from "../../ui/buttons";
import { bytes, Chips, SandboxLink } from "../../ui/format";
import { Pager, pageSize, useSearch } from "../../ui/listing";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { Time } from "../../ui/time";
import { CreateDialog } from "../create";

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
      <Destructive label="Delete" question={`Delete the snapshot ${name}?`} run={() => api.deleteSnapshot(id)}>
        Nothing can start from it or roll back to it any more. Running sandboxes are not touched.
      </Destructive>
    </>
  );
}

/** Lists the snapshots of one sandbox, or of all. */
export function Snapshots({ sandbox }: { sandbox?: string }): VNode {
  const { cursor } = useSearch();
  const query = useData(["snapshots", sandbox, cursor], (signal) =>
    api.listSnapshots({ sandbox, cursor, limit: pageSize, signal }),
  );
  return (
    <Loaded query={query}>
      {({ snapshots, next }) => (
        <>
          <Table
            rows={snapshots}
            rowKey={(each) => each.id}
            empty={<Empty title="No snapshots">Take one of a running sandbox, to copy it or roll it back later.</Empty>}
            columns={[
              { title: "Snapshot", cell: (each) => <span class="id">{each.id}</span> },
              { title: "Names", kind: "wide", cell: (each) => <Chips values={each.names} /> },
              !sandbox && { title: "Sandbox", cell: (each) => <SandboxLink id={each.sandbox} /> },
              { title: "Keeps", cell: (each) => (each.memory ? "memory and disk" : "disk") },
              { title: "Stored", kind: "number", cell: (each) => bytes(each.stored_bytes) },
              { title: "Taken", cell: (each) => <Time value={each.created_at} /> },
              may("user") && {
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
  );
}
