import type { VNode } from "preact";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
import { useData } from "../../api/data";
import { may } from "../../api/session";
import { Destructive, Opener } from "../../ui/buttons";
import { BuildLink, bytes, none, Status } from "../../ui/format";
import { Pager, pageSize, useSearch } from "../../ui/listing";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { Time } from "../../ui/time";
import { CreateDialog } from "../create";
import { PoolDialog } from "./pools";

function ImageActions({ image }: { image: string }): VNode {
  return (
    <>
      <Opener label="Start" dialog={<CreateDialog image={image} />} />
      {may("operator") && <Opener label="Pool" dialog={<PoolDialog pool={{ image }} />} />}
      {may("user") && (
        <Destructive label="Delete" question={`Delete ${image}?`} run={() => api.deleteImage({ image })}>
          Its pools end, and the next create pulls it again.
        </Destructive>
      )}
    </>
  );
}

function Lookup({ failure }: { failure?: types.LookupFailure | null }): VNode {
  if (!failure) return <span>{none}</span>;
  return (
    <span>
      <Status value="failed" /> since <Time value={failure.since} exact />: {failure.error}
    </span>
  );
}

export function Images(): VNode {
  const { cursor } = useSearch();
  const query = useData(["images", cursor], (signal) => api.listImages({ cursor, limit: pageSize, signal }));
  return (
    <Loaded query={query}>
      {({ images, next }) => (
        <>
          <Table
            rows={images}
            rowKey={(each) => each.image}
            empty={<Empty title="No images">An image is pulled when a sandbox is first created from it.</Empty>}
            columns={[
              { title: "Image", kind: "wide", cell: (each) => <span title={each.digest}>{each.image}</span> },
              { title: "Pull", cell: (each) => <BuildLink id={each.build} /> },
              { title: "Stored", kind: "number", cell: (each) => bytes(each.stored_bytes) },
              { title: "Checked", cell: (each) => <Time value={each.checked_at} /> },
              { title: "Lookup", kind: "wide", cell: (each) => <Lookup failure={each.lookup_failure} /> },
              may("member") && {
                title: "Actions",
                kind: "actions",
                cell: (each) => <ImageActions image={each.image} />,
              },
            ]}
          />
          <Pager next={next} rows={images} />
        </>
      )}
    </Loaded>
  );
}
