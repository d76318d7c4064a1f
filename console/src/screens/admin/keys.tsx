import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
import { useData } from "../../api/data";
import { identity } from "../../api/session";
import { Destructive, Opener } from "../../ui/buttons";
import { Dialog, showOnce } from "../../ui/dialog";
import { Field, Row, Select } from "../../ui/fields";
import { duration, none, Owner, Status, sentence, Tenant, tenantName } from "../../ui/format";
import { Toolbar } from "../../ui/page";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { msUntil, Time } from "../../ui/time";
import type { Values } from "../../ui/values";

const dayMs = 86_400_000;

function KeyDialog(): VNode {
  const [opened] = useState(Date.now()); // so that a second try asks for the same
  const ownEnd = identity.value?.session ? undefined : identity.value?.expires_at;
  const limit =
    ownEnd && `your own key ends in ${duration(Date.parse(ownEnd) - opened)}, and no key can outlast its maker`;
  async function create(values: Values): Promise<void> {
    const lifeMs = values.number("days", dayMs);
    if (limit && lifeMs && opened + lifeMs > Date.parse(ownEnd))
      throw new Error(`${limit}; ask for less, or for nothing`);
    const { key = "" } = await api.createKey(
      {
        name: values.text("name"),
        role: values.text("role"),
        tenant: values.optional("tenant"),
        owner: values.optional("owner"),
        expires_at: lifeMs === undefined ? undefined : new Date(opened + lifeMs).toISOString(),
      },
      { idempotency_key: values.idempotency_key },
    );
    showOnce("The new key", key);
  }
  return (
    <Dialog title="Create a key" action="Create" submit={create}>
      <Field label="Name" name="name" hint="What the key is for." />
      <Row>
        <Select label="Role" name="role" options={["user", "member", "viewer", "admin"]} />
        <Field label="Tenant" name="tenant" placeholder={tenantName(identity.value?.tenant ?? "")} />
        <Field label="Lifetime in days" name="days" type="number" min={1} placeholder={limit ? "as yours" : "no end"} />
      </Row>
      <Field
        label="Owner"
        name="owner"
        placeholder="the key itself"
        hint="It owns what the key makes. A member uses only what is its owner's."
      />
      {limit && <p class="muted">{sentence(limit)}</p>}
    </Dialog>
  );
}

function Expiry({ time }: { time?: string | null }): VNode {
  return time && msUntil(time) < 0 ? <Status value="expired" /> : <Time value={time} />;
}

function Revoke({ apiKey }: { apiKey: types.Key }): VNode {
  const { id, name } = apiKey;
  return (
    <Destructive label="Revoke" question={`Revoke the key ${name || id}?`} run={() => api.revokeKey(id)}>
      Whatever uses it is refused from now on. {id === identity.value?.id && "You are signed in with this key."}{" "}
      {apiKey.owner === "operator" && "A node makes a new one if you delete its admin.key and restart it."}
    </Destructive>
  );
}

export function Keys(): VNode {
  const query = useData(["keys"], (signal) => api.listKeys({ signal }));
  return (
    <>
      <Toolbar about="A key reaches its own tenant and those below it.">
        <Opener label="Create a key" dialog={<KeyDialog />} primary />
      </Toolbar>
      <Loaded query={query}>
        {({ keys }) => (
          <Table
            rows={keys}
            rowKey={(key) => key.id}
            empty={<Empty title="No keys">Create one for each program or person.</Empty>}
            columns={[
              { title: "Name", kind: "wide", cell: (key) => <strong>{key.name || none}</strong> },
              { title: "Id", cell: (key) => <span class="id">{key.id}</span> },
              { title: "Owner", cell: (key) => <Owner name={key.owner} /> },
              { title: "Role", cell: (key) => key.role + (key.session ? ", signed in" : "") },
              { title: "Tenant", cell: (key) => <Tenant path={key.tenant} /> },
              { title: "Created", cell: (key) => <Time value={key.created_at} /> },
              { title: "Expires", cell: (key) => <Expiry time={key.expires_at} /> },
              { title: "Actions", kind: "actions", cell: (key) => <Revoke apiKey={key} /> },
            ]}
          />
        )}
      </Loaded>
    </>
  );
}
