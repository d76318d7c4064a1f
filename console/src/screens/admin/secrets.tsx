import type { VNode } from "preact";
import type * as types from "#sdk/types";
import { api, apiAs } from "../../api/client";
import { useData } from "../../api/data";
import { may, mayChange } from "../../api/session";
import { Destructive, Opener } from "../../ui/buttons";
import { Dialog } from "../../ui/dialog";
import { Field } from "../../ui/fields";
import { Chips, Tenant } from "../../ui/format";
import { Toolbar } from "../../ui/page";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { Time } from "../../ui/time";
import type { Values } from "../../ui/values";

function SecretDialog({ secret }: { secret?: types.Secret }): VNode {
  function save(values: Values): Promise<unknown> {
    const hosts = values.words("hosts");
    const value = values.exact("value");
    // Only an edit, which has shown the old hosts, may remove them.
    if (secret) return apiAs(secret.tenant).putSecret(secret.name, { value, hosts: hosts ?? [] });
    return api.putSecret(values.text("name"), { value, hosts });
  }
  return (
    <Dialog
      title={secret ? `Replace ${secret.name}` : "Add a secret"}
      action="Save"
      submit={save}
      done="The secret is stored."
    >
      {!secret && (
        <Field label="Name" name="name" placeholder="GITHUB" hint="A secret of this name is replaced." required />
      )}
      <Field label="Value" name="value" type="password" hint="It can never be read back." required />
      <Field
        label="Hosts"
        name="hosts"
        initial={secret?.hosts.join(", ")}
        placeholder="api.github.com"
        hint="It is sent only to these. With none, any policy may send it anywhere."
      />
    </Dialog>
  );
}

function SecretActions({ secret }: { secret: types.Secret }): VNode | null {
  const { name, tenant } = secret;
  if (!mayChange("admin", tenant)) return null;
  return (
    <>
      <Opener label="Replace" dialog={<SecretDialog secret={secret} />} />
      <Destructive label="Delete" question={`Delete the secret ${name}?`} run={() => apiAs(tenant).deleteSecret(name)}>
        Requests that need it are refused from now on, in running sandboxes too.
      </Destructive>
    </>
  );
}

export function Secrets(): VNode {
  const query = useData(["secrets"], (signal) => api.listSecrets({ signal }));
  return (
    <>
      <Toolbar about="The gateway adds a secret to a sandbox's requests, so the sandbox never sees the value.">
        {may("admin") && <Opener label="Add a secret" dialog={<SecretDialog />} primary />}
      </Toolbar>
      <Loaded query={query}>
        {({ secrets }) => (
          <Table
            rows={secrets}
            rowKey={(secret) => secret.id}
            empty={<Empty title="No secrets">An admin can add one, for use in a policy's credentials.</Empty>}
            columns={[
              { title: "Name", kind: "wide", cell: (secret) => <strong>{secret.name}</strong> },
              {
                title: "Sent only to",
                kind: "wide",
                cell: ({ hosts }) => (hosts.length > 0 ? <Chips values={hosts} /> : "any host"),
              },
              { title: "Tenant", cell: (secret) => <Tenant path={secret.tenant} /> },
              { title: "Version", kind: "number", cell: (secret) => secret.version },
              { title: "Changed", cell: (secret) => <Time value={secret.updated_at} /> },
              may("admin") && {
                title: "Actions",
                kind: "actions",
                cell: (secret) => <SecretActions secret={secret} />,
              },
            ]}
          />
        )}
      </Loaded>
    </>
  );
}
