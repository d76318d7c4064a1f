import type { VNode } from "preact";
import { Link } from "wouter-preact";
import type * as types from "#sdk/types";
import { api, apiAs } from "../../api/client";
import { useData } from "../../api/data";
import { may, mayChange } from "../../api/session";
import { Destructive, Opener } from "../../ui/buttons";
import { Dialog } from "../../ui/dialog";
import { Field } from "../../ui/fields";
import { BuildLink, size, Tenant } from "../../ui/format";
import { Filters, useSearch } from "../../ui/listing";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { Time } from "../../ui/time";
import type { Values } from "../../ui/values";
import { CreateDialog, templateName, useTemplateNames } from "../create";

const maxShown = 200;

interface TagProps {
  tenant: string;
  tag?: string;
  target?: string;
}

export function TagDialog({ tenant, tag, target }: TagProps): VNode {
  const templates = useTemplateNames();
  const move = (values: Values): Promise<unknown> =>
    apiAs(tenant).tagTemplate(values.text("tag"), { target: values.text("target") });
  return (
    <Dialog title="Point a tag at a build" action="Move the tag" submit={move} done="The tag is moved.">
      <Field label="Tag" name="tag" initial={tag} hint="A name, or name:tag. It may be a new one." required />
      <Field
        label="Target"
        name="target"
        initial={target}
        suggestions={templates}
        hint="Another tag, or a build's id. New sandboxes start from it, and running ones are not touched."
        required
      />
    </Dialog>
  );
}

function TagActions({ template }: { template: types.Template }): VNode {
  const { name, tag, tenant, updated_at } = template;
  const shown = templateName(template);
  const remove = (): Promise<void> => apiAs(tenant).deleteTemplate(`${name}:${tag}`);
  return (
    <>
      <Opener label="Start" dialog={<CreateDialog template={shown} snapshot={template.snapshot} />} />
      {updated_at && mayChange("user", tenant) && (
        <>
          <Opener label="Move" dialog={<TagDialog tenant={tenant} tag={shown} />} />
          <Destructive label="Delete" question={`Delete the tag ${shown}?`} run={remove}>
            Creates that name it will fail. Its build is removed once no other tag and no sandbox uses it.
          </Destructive>
        </>
      )}
    </>
  );
}

function Origin({ template }: { template: types.Template }): VNode {
  if (template.snapshot) return <Link href="/templates/snapshots">a snapshot</Link>;
  return template.updated_at ? <BuildLink id={template.build} /> : <span>built in</span>;
}

export function Tags(): VNode {
  const { name = "" } = useSearch();
  const query = useData(["templates"], (signal) => api.listTemplates({ signal }));
  const matches = query.data?.templates.filter((each) => templateName(each).includes(name)) ?? [];
  return (
    <>
      <Filters>
        <Field label="Name contains" name="name" initial={name} />
      </Filters>
      <Loaded query={query}>
        {() => (
          <Table
            rows={matches.slice(0, maxShown)}
            rowKey={(each) => `${each.tenant} ${templateName(each)}`}
            empty={<Empty title="No template matches">Clear the filter, or build a template.</Empty>}
            columns={[
              { title: "Template", kind: "wide", cell: (each) => <strong>{templateName(each)}</strong> },
              { title: "Tenant", cell: (each) => <Tenant path={each.tenant} /> },
              { title: "Size", cell: size },
              { title: "Build", cell: (each) => <Origin template={each} /> },
              { title: "Moved", cell: (each) => <Time value={each.updated_at} /> },
              may("member") && { title: "Actions", kind: "actions", cell: (each) => <TagActions template={each} /> },
            ]}
          />
        )}
      </Loaded>
      {matches.length > maxShown && <p class="muted">These are the first {maxShown}. Filter to find the others.</p>}
    </>
  );
}
