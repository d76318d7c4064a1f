import type { VNode } from "preact";
import { APIError } from "#sdk/errors";
import type * as types from "#sdk/types";
import { api, apiAs } from "../../api/client";
import { useData } from "../../api/data";
import { may, mayChange } from "../../api/session";
import { Destructive, Opener } from "../../ui/buttons";
import { Dialog, show } from "../../ui/dialog";
import { Checkbox, Field } from "../../ui/fields";
import { Chips, Owner, Tenant } from "../../ui/format";
import { Toolbar } from "../../ui/page";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { Time } from "../../ui/time";
import { notify } from "../../ui/toast";
import type { Values } from "../../ui/values";

const done = "The secret is stored.";

/** Asks before it replaces a secret of the same name. */
async function add(name: string, owner: string | undefined, request: types.SecretRequest): Promise<void> {
  try {
    await api.putSecret(name, { ...request, if_version: 0 }, { owner });
    notify(done);
  } catch (error) {
    if (!(error instanceof APIError && error.code === "already_exists")) throw error;
    const replace = (): Promise<unknown> => api.putSecret(name, request, { owner });
    show(
      <Dialog title={`Replace the secret ${name}?`} action="Replace" submit={replace} done={done} danger>
        <p>There is already a secret of this name. Its value cannot be read back, and will be lost.</p>
      </Dialog>,
    );
  }
}

function SecretDialog({ secret }: { secret?: types.Secret }): VNode {
  function save(values: Values): Promise<unknown> {
    const hosts = values.words("hosts");
    const value = values.exact("value");
    const isPersonal = values.checked("personal") || !may("admin");
    if (!secret) return add(values.text("name"), isPersonal ? "me" : undefined, { value, hosts });
    // Only an edit, which has shown the old hosts, may remove them.
    const request = { value, hosts: hosts ?? [], if_version: secret.version };
    return apiAs(secret.tenant).putSecret(secret.name, request, { owner: secret.owner });
  }
  return (
    <Dialog
      title={secret ? `Replace ${secret.name}` : "Add a secret"}
      action="Save"
      submit={save}
      done={secret && done}
    >
      {!secret && <Field label="Name" name="name" placeholder="GITHUB" required />}
      <Field label="Value" name="value" type="password" hint="It can never be read back." required />
      <Field
        label="Hosts"
        name="hosts"
        initial={secret?.hosts.join(", ")}
        placeholder="api.github.com"
        hint="It is sent only to these. With none, any policy may send it anywhere."
      />
      {!secret && may("admin") && <Checkbox label="Only for my own sandboxes" name="personal" />}
      {!secret && !may("admin") && <p class="muted">Only your own sandboxes will use it.</p>}
    </Dialog>
  );
}

function SecretActions({ secret }: { secret: types.Secret }): VNode | null {
  const { name, tenant, owner } = secret;
  if (!mayChange(owner ? "member" : "admin", tenant)) return null;
  return (
    <>
      <Opener label="Replace" dialog={<SecretDialog secret={secret} />} />
      <Destructive
        label="Delete"
        question={`Delete the secret ${name}?`}
        run={() => apiAs(tenant).deleteSecret(name, { owner })}
      >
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
        {may("member") && <Opener label="Add a secret" dialog={<SecretDialog />} primary />}
      </Toolbar>
      <Loaded query={query}>
        {({ secrets }) => (
          <Table
            rows={secrets}
            rowKey={(secret) => secret.id}
            empty={<Empty title="No secrets">Add one, for use in a policy's credentials.</Empty>}
            columns={[
              { title: "Name", kind: "wide", cell: (secret) => <strong>{secret.name}</strong> },
              {
                title: "Sent only to",
                kind: "wide",
                cell: ({ hosts }) => (hosts.length > 0 ? <Chips values={hosts} /> : "any host"),
              },
              { title: "Tenant", cell: (secret) => <Tenant path={secret.tenant} /> },
              { title: "Used by", cell: (secret) => <Owner name={secret.owner ?? "all"} /> },
              { title: "Version", kind: "number", cell: (secret) => secret.version },
              { title: "Changed", cell: (secret) => <Time value={secret.updated_at} /> },
              may("member") && {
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
