import type { VNode } from "preact";
import type * as types from "#sdk/types";
import { api } from "../api/client";
import { Dialog } from "../ui/dialog";
import { Checkbox, TextArea } from "../ui/fields";
import { Chips, tenantName } from "../ui/format";
import { Facts } from "../ui/page";
import type { Values } from "../ui/values";

type Network = types.Network | null | undefined;

function isOpen(network: Network): boolean {
  return network?.default ? network.default === "allow" : !network?.allow;
}

export function Policy({ network }: { network: Network }): VNode {
  const { allow = [], deny = [], credentials = [], requests = [] } = network ?? {};
  const describe = (rule: types.RequestRule): string =>
    `${rule.methods?.join(", ") ?? "any"} ${rule.host}${rule.path_prefix ?? ""}`;
  const facts = {
    "Other hosts": isOpen(network) ? "Allowed, if public" : "Refused",
    Allowed: <Chips values={allow} />,
    Denied: <Chips values={deny} />,
    "Only these requests": requests.length > 0 && <Chips values={requests.map(describe)} />,
    "Credentials for": <Chips values={credentials.map((each) => each.host ?? "")} />,
  };
  return <Facts facts={facts} />;
}

function PolicyFields({ network }: { network: Network }): VNode {
  const hint = "A name, *.name, address or CIDR on each line, with an optional :port.";
  return (
    <>
      <TextArea label="Allowed" name="allow" rows={4} initial={network?.allow?.join("\n")} hint={hint} />
      <TextArea
        label="Denied"
        name="deny"
        rows={4}
        initial={network?.deny?.join("\n")}
        hint="These win over Allowed."
      />
      <Checkbox label="Allow all other public hosts" name="open" initial={isOpen(network)} />
    </>
  );
}

function readPolicy(values: Values): types.NetworkEdit {
  return {
    default: values.checked("open") ? "allow" : "deny",
    allow: values.words("allow"),
    deny: values.words("deny"),
  };
}

export function SandboxPolicyDialog({ sandbox, why }: { sandbox: types.Sandbox; why?: string }): VNode {
  const { id, network, revision = 0 } = sandbox;
  const save = (values: Values): Promise<unknown> =>
    api.editNetwork(id, { ...readPolicy(values), if_revision: revision });
  return (
    <Dialog title={`The policy of ${id}`} action="Save" submit={save} done="The policy is enforced.">
      {why && <p class="banner">{why}</p>}
      <PolicyFields network={network} />
      <p class="muted">Its credentials and its rules for requests stay as they are.</p>
    </Dialog>
  );
}

export function TenantPolicyDialog({ tenant }: { tenant: types.Tenant }): VNode {
  const { path, limits, network, version = 0 } = tenant;
  const save = (values: Values): Promise<unknown> =>
    api.putTenant(path, { limits, network: { ...network, ...readPolicy(values) }, if_version: version });
  return (
    <Dialog title={`The policy of ${tenantName(path)}`} action="Save" submit={save} done="The policy is enforced.">
      <PolicyFields network={network} />
      <p class="muted">A sandbox at or below this tenant reaches only what both this and its own policy allow.</p>
    </Dialog>
  );
}
