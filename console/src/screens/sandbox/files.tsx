import type { VNode } from "preact";
import { useRef } from "preact/hooks";
import { Link, useLocation } from "wouter-preact";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
import { useData } from "../../api/data";
import { Action, Destructive, Opener } from "../../ui/buttons";
import { Dialog } from "../../ui/dialog";
import { bytes, count } from "../../ui/format";
import { useSearch } from "../../ui/listing";
import { Toolbar } from "../../ui/page";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { Time } from "../../ui/time";
import { baseName, download, upload } from "./transfer";

const maxShown = 1000;

interface Folder {
  path: string;
  files: types.File[];
}

async function readFolder(id: string, path: string, signal: AbortSignal): Promise<Folder> {
  const [own, { files }] = await Promise.all([api.statFile(id, { path, signal }), api.listFiles(id, { path, signal })]);
  const isFolder = (file: types.File): number => Number(file.type === "directory");
  return { path: own.path, files: files.sort((a, b) => isFolder(b) - isFolder(a)) };
}

/** JSON cannot carry such a name, so the path that has arrived names no file, or another one. */
function hasLostBytes(file: types.File): boolean {
  return file.path.includes("\ufffd");
}

function FolderLink({ id, path, text }: { id: string; path: string; text: string }): VNode {
  return <Link href={`/sandboxes/${id}/files?${new URLSearchParams({ path })}`}>{text}</Link>;
}

function Crumbs({ id, path }: { id: string; path: string }): VNode {
  const names = path.split("/").filter(Boolean);
  const paths = names.map((_, index) => `/${names.slice(0, index + 1).join("/")}`);
  return (
    <nav class="crumbs" aria-label="Path">
      <FolderLink id={id} path="/" text="/" />
      {paths.map((each) => (
        <FolderLink key={each} id={id} path={each} text={`${baseName(each)}/`} />
      ))}
    </nav>
  );
}

function UploadDialog({ id, folder }: { id: string; folder: string }): VNode {
  const input = useRef<HTMLInputElement>(null);
  const send = (): Promise<void> => upload(id, folder, [...(input.current?.files ?? [])]);
  return (
    <Dialog title={`Upload to ${folder}`} action="Upload" submit={send} done="The upload is complete.">
      <input ref={input} type="file" aria-label="Files" multiple required />
      <p class="muted">A file of the same name is replaced.</p>
    </Dialog>
  );
}

/** A listing does not say what a link leads to, so that is found out when it is opened. */
function SymbolicLink({ id, file }: { id: string; file: types.File }): VNode {
  const [, navigate] = useLocation();
  async function open(): Promise<void> {
    await api.listFiles(id, { path: file.path });
    navigate(`/sandboxes/${id}/files?${new URLSearchParams({ path: file.path })}`);
  }
  return (
    <span>
      <bdi>{baseName(file.path)}</bdi>
      <span class="muted"> → {file.target}</span>
      <Action label="Open as a folder" run={open} />
    </span>
  );
}

function Name({ id, file }: { id: string; file: types.File }): VNode {
  const name = baseName(file.path);
  if (hasLostBytes(file)) return <bdi>{name}</bdi>;
  if (file.type === "directory") return <FolderLink id={id} path={file.path} text={`${name}/`} />;
  if (file.target) return <SymbolicLink id={id} file={file} />;
  return <bdi>{name}</bdi>;
}

function FileActions({ id, file }: { id: string; file: types.File }): VNode {
  const { path, type } = file;
  if (hasLostBytes(file)) return <span class="muted">Its name is not UTF-8, so use the terminal</span>;
  return (
    <>
      {type !== "directory" && <Action label="Download" run={() => download(id, path)} />}
      <Destructive label="Delete" question={`Delete ${baseName(path)}?`} run={() => api.removeFile(id, { path })}>
        {type === "directory" ? "The folder and all that is in it are lost." : "The file is lost."}
      </Destructive>
    </>
  );
}

function Listing({ id, folder }: { id: string; folder: Folder }): VNode {
  const { path, files } = folder;
  return (
    <>
      <Toolbar about={<Crumbs id={id} path={path} />}>
        <Opener label="Upload" dialog={<UploadDialog id={id} folder={path} />} />
      </Toolbar>
      <Table
        rows={files.slice(0, maxShown)}
        rowKey={(file, index) => (hasLostBytes(file) ? index : file.path)}
        empty={<Empty title="This folder is empty">Upload a file, or go up with the path above.</Empty>}
        columns={[
          { title: "Name", kind: "wide", cell: (file) => <Name id={id} file={file} /> },
          { title: "Size", kind: "number", cell: (file) => (file.type === "file" ? bytes(file.size) : null) },
          { title: "Owner", cell: (file) => <span class="clipped">{file.owner}</span> },
          { title: "Mode", cell: (file) => <code>{file.mode}</code> },
          { title: "Changed", cell: (file) => <Time value={file.modified_at} /> },
          { title: "Actions", kind: "actions", cell: (file) => <FileActions id={id} file={file} /> },
        ]}
      />
      {files.length > maxShown && (
        <p class="muted">
          These are the first {count(maxShown)} of {count(files.length)}. Use the terminal to see the rest.
        </p>
      )}
    </>
  );
}

export function Files({ id }: { id: string }): VNode {
  const { path = "." } = useSearch();
  const query = useData(["files", id, path], (signal) => readFolder(id, path, signal));
  return (
    <>
      {query.error && <Crumbs id={id} path={path} />}
      <Loaded query={query}>{(folder) => <Listing id={id} folder={folder} />}</Loaded>
    </>
  );
}
