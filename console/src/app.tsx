import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import { Link, Redirect, Route, Switch } from "wouter-preact";
import { api } from "./api/client";
import { useData } from "./api/data";
import { useLiveUpdates } from "./api/live";
import { answer } from "./api/provider";
import { identity, key } from "./api/session";
import { Admin } from "./screens/admin/admin";
import { Deliveries } from "./screens/admin/deliveries";
import { Egress } from "./screens/egress";
import { Overview } from "./screens/overview";
import { SandboxPage } from "./screens/sandbox/sandbox";
import { Sandboxes } from "./screens/sandboxes";
import { SignIn } from "./screens/signin";
import { BuildPage } from "./screens/templates/build";
import { Templates } from "./screens/templates/templates";
import { Shell } from "./shell";
import { Page } from "./ui/page";
import { Empty, Loaded } from "./ui/states";

export function App(): VNode {
  return key && !answer ? <SignedIn /> : <SignIn />;
}

function SignedIn(): VNode {
  const own = useData(["identity"], (signal) => api.getIdentity({ signal }), 30_000);
  useEffect(() => {
    identity.value = own.data;
  }, [own.data]);
  useLiveUpdates();
  return <Shell>{identity.value ? <Screens /> : <Loaded query={own}>{() => null}</Loaded>}</Shell>;
}

function Screens(): VNode {
  return (
    <Switch>
      <Route path="/" component={Overview} />
      <Route path="/sandboxes" component={Sandboxes} />
      <Route path="/sandboxes/:id/:tab?">{({ id }) => <SandboxPage key={id} id={id} />}</Route>
      <Route path="/egress" component={Egress} />
      <Route path="/templates/builds/:id">{({ id }) => <BuildPage key={id} id={id} />}</Route>
      <Route path="/templates/:tab?" component={Templates} />
      <Route path="/admin/webhooks/:id">{({ id }) => <Deliveries key={id} webhook={id} />}</Route>
      <Route path="/admin/:tab?" component={Admin} />
      <Route path="/index.html">
        <Redirect to="/" replace />
      </Route>
      <Route>
        <Page title="Not found">
          <Empty title="The console has no such page">
            Check the address, or go to the <Link href="/">overview</Link>.
          </Empty>
        </Page>
      </Route>
    </Switch>
  );
}
