import type { VNode } from "preact";
import { useLocation } from "wouter-preact";
import { api } from "../../api/client";
import { useData } from "../../api/data";
import { Dialog } from "../../ui/dialog";
import { Field, Row, Select, TextArea } from "../../ui/fields";
import { BuildLink, bytes, Chips, Status, Tenant } from "../../ui/format";
import { Filters, Pager, pageSize, useSearch } from "../../ui/listing";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { Time } from "../../ui/time";
import type { Values } from "../../ui/values";

const statuses = ["", "waiting", "building", "ready", "failed"];

export function BuildDialog(): VNode {
  const [, navigate] = useLocation();
  async function start(values: Values): Promise<void> {
    const image = values.optional("image");
    const dockerfile = values.optional("dockerfile");
    if (image && dockerfile) throw new Error("give an image or a Dockerfile, and not both");
    const build = await api.buildTemplate(
      {
        name: values.text("name"),
        image,
        dockerfile,
        start_command: values.optional("start"),
      },
      { idempotency_key: values.idempotency_key },
    );
    navigate(`/templates/builds/${build.id}`);
  }
  return (
    <Dialog title="Build a template" action="Build" submit={start}>
      <Row>
        <Field label="Name" name="name" placeholder="web:v2" required />
        <Field label="Image" name="image" placeholder="python:3.13" />
      </Row>
      <TextArea
        label="Or a Dockerfile"
        name="dockerfile"
        rows={6}
        hint="To copy your own files in, use hearth template build."
      />
      <Field label="Start command" name="start" hint="Optional. It is already running in each new sandbox." />
    </Dialog>
  );
}

export function Builds(): VNode {
  const { status, cursor } = useSearch();
  const query = useData(["builds", status, cursor], (signal) =>
    api.listBuilds({ status, cursor, limit: pageSize, signal }),
  );
  return (
    <>
      <Filters>
        <Select label="Status" name="status" options={statuses} initial={status} />
      </Filters>
      <Loaded query={query}>
        {({ builds, next }) => (
          <>
            <Table
              rows={builds}
              rowKey={(build) => build.id}
              empty={<Empty title="No builds">Build a template, or create a sandbox from an image.</Empty>}
              columns={[
                { title: "Build", cell: (build) => <BuildLink id={build.id} /> },
                { title: "Status", cell: (build) => <Status value={build.status} /> },
                { title: "For", kind: "wide", cell: (build) => build.image || <Chips values={build.names} /> },
                { title: "Tenant", cell: (build) => <Tenant path={build.tenant} /> },
                { title: "Stored", kind: "number", cell: (build) => bytes(build.stored_bytes) },
                { title: "Started", cell: (build) => <Time value={build.created_at} /> },
              ]}
            />
            <Pager next={next} rows={builds} />
          </>
        )}
      </Loaded>
    </>
  );
}
