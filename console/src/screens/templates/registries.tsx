import type { VNode } from "preact";
import type * as types from "#sdk/types";
import { api, apiAs } from "../../api/client";
import { useData } from "../../api/data";
import { may, mayChange } from "../../api/session";
import { Destructive, Opener } from "../../ui/buttons";
import { Dialog } from "../../ui/dialog";
import { Field } from "../../ui/fields";
import { Tenant } from "../../ui/format";
import { Toolbar } from "../../ui/page";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { Time } from "../../ui/time";
import type { Values } from "../../ui/values";

function LoginDialog({ login }: { login?: types.Registry }): VNode {
  function save(values: Values): Promise<unknown> {
    const request = {
      username: values.text("username"),
      password: values.exact("password"),
      shared_prefix: values.text("prefix"),
    };
    if (login) return apiAs(login.tenant).putRegistry(login.host, request);
    return api.putRegistry(values.text("host"), request);
  }
  return (
    <Dialog
      title={login ? `Replace the login for ${login.host}` : "Add a login"}
      action="Save"
      submit={save}
      done="The login is stored."
    >
      {!login && (
        <Field label="Registry" name="host" placeholder="ghcr.io" hint="A login for it is replaced." required />
      )}
      <Field label="User" name="username" initial={login?.username} required />
      <Field label="Password" name="password" type="password" hint="It can never be read back." required />
      <Field
        label="Shared for"
        name="prefix"
        initial={login?.shared_prefix}
        placeholder="acme/base"
        hint="The tenants below may pull the repositories under this prefix; * is all. With none, they cannot use it."
      />
    </Dialog>
  );
}

function LoginActions({ login }: { login: types.Registry }): VNode | null {
  const { host, tenant } = login;
  if (!mayChange("admin", tenant)) return null;
  return (
    <>
      <Opener label="Replace" dialog={<LoginDialog login={login} />} />
      <Destructive
        label="Delete"
        question={`Delete the login for ${host}?`}
        run={() => apiAs(tenant).deleteRegistry(host)}
      >
        Images that were pulled with it stay, but may no longer follow their tags.
      </Destructive>
    </>
  );
}

export function Registries(): VNode {
  const query = useData(["registries"], (signal) => api.listRegistries({ signal }));
  return (
    <>
      <Toolbar about="A login serves its own tenant's pulls, and those of the tenants below only where it is shared.">
        {may("admin") && <Opener label="Add a login" dialog={<LoginDialog />} />}
      </Toolbar>
      <Loaded query={query}>
        {({ registries }) => (
          <Table
            rows={registries}
            rowKey={(login) => `${login.host} ${login.tenant}`}
            empty={<Empty title="No logins">An admin can add one, for pulls from a private registry.</Empty>}
            columns={[
              { title: "Registry", kind: "wide", cell: (login) => <strong>{login.host}</strong> },
              { title: "User", cell: (login) => login.username },
              { title: "Tenant", cell: (login) => <Tenant path={login.tenant} /> },
              { title: "Shared for", kind: "wide", cell: (login) => login.shared_prefix || "not shared" },
              { title: "Changed", cell: (login) => <Time value={login.updated_at} /> },
              may("admin") && { title: "Actions", kind: "actions", cell: (login) => <LoginActions login={login} /> },
            ]}
          />
        )}
      </Loaded>
    </>
  );
}
