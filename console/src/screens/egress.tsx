import type { VNode } from "preact";
import { ConflictError } from "#sdk/errors";
import type * as types from "#sdk/types";
import { api } from "../api/client";
import { useData } from "../api/data";
import { may } from "../api/session";
import { Action } from "../ui/buttons";
import { show } from "../ui/dialog";
import { Field } from "../ui/fields";
import { SandboxLink, sentence } from "../ui/format";
import { Filters, Pager, pageSize, useSearch } from "../ui/listing";
import { Page } from "../ui/page";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/table";
import { Time } from "../ui/time";
import { SandboxPolicyDialog } from "./policy";

/** Opens the editor if a wider deny rule is in the way, since only a person can say how to narrow that. */
async function allow(id: string, host: string): Promise<void> {
  try {
    await api.allowHost(id, { host });
  } catch (error) {
    if (!(error instanceof ConflictError)) throw error;
    show(<SandboxPolicyDialog sandbox={await api.getSandbox(id)} why={sentence(error.message)} />);
  }
}

function Allow({ refusal }: { refusal: types.Refusal }): VNode | null {
  const { sandbox, ended, allow: host, now } = refusal;
  if (ended) return <span class="muted">It has ended</span>;
  if (now === "allowed") return <span class="status good">now allowed</span>;
  if (now === "forbidden") return <span class="muted">Its tenant refuses it</span>;
  if (!host || !may("member")) return null;
  return <Action label={`Allow ${host}`} run={() => allow(sandbox, host)} />;
}

/** Lists the refusals of one sandbox, or of all. */
export function Refusals({ sandbox }: { sandbox?: string }): VNode {
  const { cursor } = useSearch();
  const query = useData(["refusals", sandbox, cursor], (signal) =>
    api.listRefusals({ sandbox, cursor, limit: pageSize, signal }),
  );
  const empty = (
    <Empty title="Nothing has been refused">
      When the gateway refuses a request, it appears here with the rule that refused it.
    </Empty>
  );
  return (
    <Loaded query={query}>
      {({ refusals, next }) => (
        <>
          <Table
            rows={refusals}
            rowKey={(each) => each.sandbox + each.time + each.target}
            empty={empty}
            columns={[
              { title: "Time", cell: (each) => <Time value={each.time} exact /> },
              !sandbox && { title: "Sandbox", cell: (each) => <SandboxLink id={each.sandbox} /> },
              { title: "Protocol", cell: (each) => each.kind.toUpperCase() },
              { title: "Request", kind: "wide", cell: (each) => <code>{each.target}</code> },
              { title: "Refused by", kind: "wide", cell: (each) => sentence(each.rule) },
              { title: "Actions", kind: "actions", cell: (each) => <Allow refusal={each} /> },
            ]}
          />
          <Pager next={next} rows={refusals} />
        </>
      )}
    </Loaded>
  );
}

export function Egress(): VNode {
  const { sandbox } = useSearch();
  return (
    <Page title="Egress" badge={<span class="muted">Refused requests, newest first</span>}>
      <Filters>
        <Field label="Sandbox" name="sandbox" initial={sandbox} placeholder="its id" />
      </Filters>
      <Refusals sandbox={sandbox} />
    </Page>
  );
}
