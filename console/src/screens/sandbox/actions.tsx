import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { useLocation } from "wouter-preact";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
import { Action, Destructive, Opener } from "../../ui/buttons";
import { CopyButton, Dialog, show } from "../../ui/dialog";
import { Checkbox, Field } from "../../ui/fields";
import { plural } from "../../ui/format";
import { Time } from "../../ui/time";
import { notify } from "../../ui/toast";
import type { Values } from "../../ui/values";
import { lifetimeField } from "../create";
import { SnapshotFields } from "../templates/snapshots";

function PortDialog({ id }: { id: string }): VNode {
  async function open(values: Values): Promise<void> {
    const port = values.number("port");
    const preview = await api.createPreview(id, { port, expires_seconds: values.number("minutes", 60) });
    show(
      <Dialog title={`Port ${port} is ready`}>
        <p>
          <a href={preview.url} target="_blank" rel="noopener noreferrer">
            Open it in a new tab
          </a>
          . Anyone who has the link can use the port. The link expires <Time value={preview.expires_at} />.
        </p>
        <Field label="Link" name="link" initial={preview.url} readOnly />
        <CopyButton />
      </Dialog>,
    );
  }
  return (
    <Dialog title={`Open a port of ${id}`} action="Make a link" submit={open}>
      <Field label="Port" name="port" type="number" min={1} max={65535} placeholder="3000" required />
      <Field
        label="The link's lifetime in minutes"
        name="minutes"
        api="expires_seconds"
        scale={60}
        type="number"
        min={1}
        placeholder="60"
      />
    </Dialog>
  );
}

function SnapshotDialog({ id }: { id: string }): VNode {
  const take = (values: Values): Promise<unknown> =>
    api.createSnapshot(
      id,
      {
        name: values.optional("name"),
        memory: values.checked("memory"),
        metadata: values.pairs("metadata"),
        expires_seconds: values.days("days"),
      },
      { idempotency_key: values.idempotency_key },
    );
  return (
    <Dialog title={`Take a snapshot of ${id}`} action="Take it" submit={take} done="The snapshot is stored.">
      <Field label="Name" name="name" hint="Optional. New sandboxes can use the name as a template." />
      <SnapshotFields />
      <Checkbox label="Keep the memory and the running processes" name="memory" initial />
    </Dialog>
  );
}

function ForkDialog({ id }: { id: string }): VNode {
  const [, navigate] = useLocation();
  async function fork(values: Values): Promise<void> {
    const { sandboxes } = await api.forkSandbox(
      id,
      { count: values.number("count") },
      { idempotency_key: values.idempotency_key },
    );
    navigate(sandboxes.length === 1 ? `/sandboxes/${sandboxes[0].id}` : "/sandboxes");
  }
  return (
    <Dialog title={`Fork ${id}`} action="Fork" submit={fork} done="The sandbox is forked.">
      <Field label="Copies" name="count" type="number" min={1} max={100} initial={1} required />
    </Dialog>
  );
}

function LifetimeDialog({ sandbox }: { sandbox: types.Sandbox }): VNode {
  const { id } = sandbox;
  const minutesLeft = (time: string): number => Math.max(0, Math.round((Date.parse(time) - Date.now()) / 60_000));
  const [initial] = useState(minutesLeft(sandbox.expires_at) + 60);
  const done = "The lifetime is set.";
  async function extend(values: Values): Promise<void> {
    const minutes = values.number("minutes") ?? initial;
    const set = (): Promise<unknown> => api.updateSandbox(id, { timeout_seconds: minutes * 60 });
    const left = minutesLeft((await api.getSandbox(id)).expires_at);
    if (minutes >= left) {
      await set();
      notify(done);
      return;
    }
    show(
      <Dialog title={`Shorten the lifetime of ${id}?`} action="Shorten" submit={set} done={done} danger>
        <p>
          It has {plural(left, "minute")} left, and would have {plural(minutes, "minute")}.
        </p>
      </Dialog>,
    );
  }
  return (
    <Dialog title={`Set the lifetime of ${id}`} action="Set" submit={extend}>
      <Field
        label="Minutes from now"
        name="minutes"
        {...lifetimeField}
        type="number"
        min={1}
        initial={initial}
        required
      />
    </Dialog>
  );
}

export function Actions({ sandbox }: { sandbox: types.Sandbox }): VNode {
  const { id, state } = sandbox;
  const [, navigate] = useLocation();
  async function remove(): Promise<void> {
    await api.deleteSandbox(id);
    navigate("/sandboxes");
  }
  return (
    <>
      {state === "running" && <Opener label="Open a port" dialog={<PortDialog id={id} />} />}
      {["paused", "suspended"].includes(state) && <Action label="Resume" run={() => api.resumeSandbox(id)} />}
      {["running", "paused"].includes(state) && (
        <>
          <Opener label="Extend" dialog={<LifetimeDialog sandbox={sandbox} />} />
          <Action label="Suspend" run={() => api.suspendSandbox(id)} />
          <Opener label="Snapshot" dialog={<SnapshotDialog id={id} />} />
          <Opener label="Fork" dialog={<ForkDialog id={id} />} />
        </>
      )}
      <Destructive label="Delete" question={`Delete the sandbox ${id}?`} run={remove} done="The sandbox is deleted.">
        Its files and processes are lost. Its snapshots and its history stay.
      </Destructive>
    </>
  );
}
