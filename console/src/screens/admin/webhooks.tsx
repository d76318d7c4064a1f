import type { VNode } from "preact";
import { Link } from "wouter-preact";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
import { useData } from "../../api/data";
import { Destructive, Opener } from "../../ui/buttons";
import { Dialog, showOnce } from "../../ui/dialog";
import { Field } from "../../ui/fields";
import { Chips, plural, Status, Tenant } from "../../ui/format";
import { Toolbar } from "../../ui/page";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { Time } from "../../ui/time";
import type { Values } from "../../ui/values";

const maxChips = 4;

function WebhookDialog(): VNode {
  async function create(values: Values): Promise<void> {
    const { secret = "" } = await api.createWebhook(
      { url: values.text("url"), events: values.words("events") },
      { idempotency_key: values.idempotency_key },
    );
    showOnce("The signing secret", secret);
  }
  return (
    <Dialog title="Add a webhook" action="Add" submit={create}>
      <Field label="URL" name="url" placeholder="https://example.com/hook" required />
      <Field label="Events" name="events" placeholder="sandbox.lose, build.fail" hint="With none, it gets them all." />
    </Dialog>
  );
}

function Events({ events }: { events: string[] }): VNode {
  if (events.length <= maxChips) return <Chips values={events} />;
  return <span title={events.join(", ")}>{plural(events.length, "event")}</span>;
}

function State({ error }: { error?: string }): VNode {
  return (
    <span>
      <Status value={error ? "failing" : "ok"} /> {error}
    </span>
  );
}

function DeleteWebhook({ webhook }: { webhook: types.Webhook }): VNode {
  return (
    <Destructive
      label="Delete"
      question={`Delete the webhook for ${webhook.url}?`}
      run={() => api.deleteWebhook(webhook.id)}
    >
      Nothing more is sent there, and its deliveries are forgotten.
    </Destructive>
  );
}

export function Webhooks(): VNode {
  const query = useData(["webhooks"], (signal) => api.listWebhooks({ signal }));
  return (
    <>
      <Toolbar about="Open a webhook to see its deliveries.">
        <Opener label="Add a webhook" dialog={<WebhookDialog />} primary />
      </Toolbar>
      <Loaded query={query}>
        {({ webhooks }) => (
          <Table
            rows={webhooks}
            rowKey={(each) => each.id}
            empty={<Empty title="No webhooks">Add one to be told of sandboxes' and builds' events.</Empty>}
            columns={[
              {
                title: "URL",
                kind: "wide",
                cell: (each) => <Link href={`/admin/webhooks/${each.id}`}>{each.url}</Link>,
              },
              { title: "State", kind: "wide", cell: (each) => <State error={each.error} /> },
              { title: "Events", kind: "wide", cell: (each) => <Events events={each.events} /> },
              { title: "Tenant", cell: (each) => <Tenant path={each.tenant} /> },
              { title: "Created", cell: (each) => <Time value={each.created_at} /> },
              { title: "Actions", kind: "actions", cell: (each) => <DeleteWebhook webhook={each} /> },
            ]}
          />
        )}
      </Loaded>
    </>
  );
}
