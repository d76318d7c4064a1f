import type { VNode } from "preact";
import type * as types from "#sdk/types";
import { api, apiAs } from "../../api/client";
import { useData } from "../../api/data";
import { may } from "../../api/session";
import { Destructive, Opener } from "../../ui/buttons";
import { Dialog } from "../../ui/dialog";
import { Field } from "../../ui/fields";
import { bytes, mebibyte, Owner, Tenant } from "../../ui/format";
import { Toolbar } from "../../ui/page";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { Time } from "../../ui/time";
import type { Values } from "../../ui/values";

function VolumeDialog(): VNode {
  const create = (values: Values): Promise<unknown> =>
    api.createVolume(
      { name: values.text("name"), size_mib: values.number("size") },
      { idempotency_key: values.idempotency_key },
    );
  return (
    <Dialog title="Create a volume" action="Create" submit={create}>
      <Field label="Name" name="name" required />
      <Field label="Size in MiB" name="size" api="size_mib" type="number" min={1} placeholder="10240" />
    </Dialog>
  );
}

function DeleteVolume({ volume }: { volume: types.Volume }): VNode {
  const { id, name, tenant } = volume;
  return (
    <Destructive label="Delete" question={`Delete the volume ${name}?`} run={() => apiAs(tenant).deleteVolume(id)}>
      All its files are lost.
    </Destructive>
  );
}

export function Volumes(): VNode {
  const query = useData(["volumes"], (signal) => api.listVolumes({ signal }));
  return (
    <>
      <Toolbar about="A volume is a folder that outlives the sandboxes that mount it.">
        {may("member") && <Opener label="Create a volume" dialog={<VolumeDialog />} />}
      </Toolbar>
      <Loaded query={query}>
        {({ volumes }) => (
          <Table
            rows={volumes}
            rowKey={(volume) => volume.id}
            empty={<Empty title="No volumes">Create one, and mount it with hearth create -v NAME:/data.</Empty>}
            columns={[
              { title: "Volume", kind: "wide", cell: (volume) => <strong>{volume.name}</strong> },
              { title: "Tenant", cell: (volume) => <Tenant path={volume.tenant} /> },
              { title: "Owner", cell: (volume) => <Owner name={volume.owner} /> },
              { title: "Size", kind: "number", cell: (volume) => bytes(volume.size_mib * mebibyte) },
              { title: "Created", cell: (volume) => <Time value={volume.created_at} /> },
              may("member") && {
                title: "Actions",
                kind: "actions",
                cell: (volume) => <DeleteVolume volume={volume} />,
              },
            ]}
          />
        )}
      </Loaded>
    </>
  );
}
