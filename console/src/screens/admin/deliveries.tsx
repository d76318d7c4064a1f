import type { VNode } from "preact";
import { api } from "../../api/client";
import { useData } from "../../api/data";
import { Action } from "../../ui/buttons";
import { BuildLink, SandboxLink, Status } from "../../ui/format";
import { Pager, pageSize, useSearch } from "../../ui/listing";
import { Page } from "../../ui/page";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { Time } from "../../ui/time";

const parent = { href: "/admin/webhooks", title: "Webhooks" };

export function Deliveries({ webhook }: { webhook: string }): VNode {
  const { cursor } = useSearch();
  const query = useData(["deliveries", webhook, cursor], (signal) =>
    api.listDeliveries(webhook, { cursor, limit: pageSize, signal }),
  );
  return (
    <Page title="Deliveries" parent={parent}>
      <Loaded query={query}>
        {({ deliveries, next }) => (
          <>
            <Table
              rows={deliveries}
              rowKey={(each) => each.id}
              empty={<Empty title="No deliveries yet">The webhook's next event appears here.</Empty>}
              columns={[
                { title: "Time", cell: (each) => <Time value={each.created_at} exact /> },
                { title: "Event", cell: (each) => each.type },
                {
                  title: "Subject",
                  cell: ({ type, subject }) =>
                    type.startsWith("build.") ? <BuildLink id={subject} /> : <SandboxLink id={subject} />,
                },
                { title: "Status", cell: (each) => <Status value={each.status} /> },
                { title: "Attempts", kind: "number", cell: (each) => each.attempts },
                { title: "Last error", kind: "wide", cell: (each) => each.error },
                {
                  title: "Actions",
                  kind: "actions",
                  cell: ({ id }) => (
                    <Action label="Retry" run={() => api.retryDelivery(webhook, id)} done="It is queued." />
                  ),
                },
              ]}
            />
            <Pager next={next} rows={deliveries} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
