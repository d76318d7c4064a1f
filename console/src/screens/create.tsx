import type { VNode } from "preact";
import { useLocation } from "wouter-preact";
import type * as types from "#sdk/types";
import { api } from "../api/client";
import { useData } from "../api/data";
import { Dialog } from "../ui/dialog";
import { Checkbox, Field, Row, TextArea } from "../ui/fields";
import { staleImage } from "../ui/time";
import { notify } from "../ui/toast";
import type { Values } from "../ui/values";

export const lifetimeField = { api: "timeout_seconds|lifetime_seconds", scale: 60 };

export function templateName({ name, tag }: types.Template): string {
  return !tag || tag === "default" ? name : `${name}:${tag}`;
}

export function useTemplateNames(): string[] {
  const query = useData(["templates"], (signal) => api.listTemplates({ signal }));
  return query.data?.templates.map(templateName) ?? [];
}

interface Source {
  template?: string;
  image?: string;
  /** The template is a snapshot. */
  snapshot?: boolean;
}

export function CreateDialog({ template, image, snapshot }: Source): VNode {
  const [, navigate] = useLocation();
  const templates = useTemplateNames();

  async function create(values: Values): Promise<void> {
    const allow = values.words("allow");
    const sandbox = await api.createSandbox(
      {
        template: values.optional("template"),
        image: values.optional("image"),
        vcpus: values.number("vcpus"),
        memory_mib: values.number("memory"),
        timeout_seconds: values.number("minutes", 60),
        on_timeout: values.checked("suspend") ? "suspend" : undefined,
        entrypoint: values.checked("entrypoint") || undefined,
        metadata: values.pairs("metadata"),
        network: allow && { allow },
      },
      { idempotency_key: values.idempotency_key },
    );
    if (sandbox.image_lookup_failure) notify(staleImage(sandbox.image ?? "", sandbox.image_lookup_failure), "bad");
    navigate(`/sandboxes/${sandbox.id}`);
  }

  return (
    <Dialog title="Create a sandbox" action="Create" submit={create}>
      <Row>
        <Field label="Template" name="template" initial={template} placeholder="base" suggestions={templates} />
        <Field label="Or an image" name="image" initial={image} placeholder="python:3.13" />
      </Row>
      <Row>
        <Field label="vCPUs" name="vcpus" api="vcpus" type="number" min={1} placeholder="default" />
        <Field label="Memory in MiB" name="memory" api="memory_mib" type="number" min={128} placeholder="default" />
        <Field label="Lifetime in minutes" name="minutes" {...lifetimeField} type="number" min={1} placeholder="5" />
      </Row>
      <Checkbox label="Suspend it at the end of its lifetime, and do not delete it" name="suspend" />
      {!snapshot && <Checkbox label="Start the image's own command" name="entrypoint" />}
      <Field
        label="Allowed hosts"
        name="allow"
        hint={`Leave this empty to ${snapshot ? "keep the snapshot's policy" : "allow the whole public internet"}.`}
      />
      <TextArea label="Metadata" name="metadata" hint="One key=value on each line." />
    </Dialog>
  );
}
