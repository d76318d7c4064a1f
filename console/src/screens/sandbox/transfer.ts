import { api } from "../../api/client";
import { bytes, mebibyte } from "../../ui/format";
import { save } from "../../ui/save";

/** The browser holds a whole file in memory. */
const maxBytes = 512 * mebibyte;

function checkSize(size: number): void {
  if (size > maxBytes) throw new Error(`the console moves files of up to ${bytes(maxBytes)}; use hearth cp`);
}

export function baseName(path: string): string {
  return path.slice(path.lastIndexOf("/") + 1);
}

export async function download(sandbox: string, path: string): Promise<void> {
  const chunks: Uint8Array<ArrayBuffer>[] = [];
  let received = 0;
  for await (const chunk of api.readFile(sandbox, { path })) {
    received += chunk.length;
    checkSize(received); // a listing's size may be a lie, or the file may be a device
    chunks.push(chunk);
  }
  save(baseName(path), chunks);
}

export async function upload(sandbox: string, folder: string, files: File[]): Promise<void> {
  for (const file of files) checkSize(file.size);
  for (const file of files) {
    const content = new Uint8Array(await file.arrayBuffer());
    await api.writeFile(sandbox, content, { path: `${folder}/${file.name}` });
  }
}
