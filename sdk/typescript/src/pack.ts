// Streams a folder as a tar. tar's own Pack can deadlock on hard links, and leaves FIFOs out.
// The calls on files are synchronous, which is several times faster; the event loop gets a turn after each chunk.
import {
  closeSync,
  type Dirent,
  lstatSync,
  openSync,
  readdirSync,
  readlinkSync,
  readSync,
  realpathSync,
} from "node:fs";
import { join, posix, sep } from "node:path";
import type { HeaderData } from "tar";
import type { Ignore } from "./dockerignore.js";
import { HearthError } from "./errors.js";

const blockSize = 512;
const chunkSize = 512 << 10;

/** The first name of each file that has several. */
type Links = Map<string, string>;

function isGone(error: unknown): boolean {
  return (error as NodeJS.ErrnoException).code === "ENOENT";
}

function list(top: string, folder: string, ignore: Ignore): Dirent[] {
  try {
    return readdirSync(join(top, folder), { withFileTypes: true });
  } catch (error) {
    if (folder !== "." && (isGone(error) || !ignore.wants(folder))) return []; // an ignored one need not be readable
    throw error;
  }
}

/** Yields the name of each entry below a folder that is wanted. */
function* walk(top: string, folder: string, ignore: Ignore): Generator<string> {
  for (const entry of list(top, folder, ignore)) {
    const name = posix.join(folder, entry.name);
    const wanted = ignore.wants(name);
    if (wanted) yield name;
    // With an exception, something below an ignored folder may yet be wanted.
    if (entry.isDirectory() && (wanted || ignore.hasExceptions)) yield* walk(top, name, ignore);
  }
}

/** Sockets and devices have none. */
function headerOf(path: string, name: string, links: Links): HeaderData | undefined {
  const status = lstatSync(path);
  // Windows has no execute bit, and scripts must still run.
  const mode = process.platform === "win32" ? (status.mode & 0o755) | 0o111 : status.mode & 0o7777;
  const header = { path: name, mode, mtime: new Date(Math.floor(status.mtimeMs)), size: 0, uid: 0, gid: 0 };
  if (status.isDirectory()) return { ...header, type: "Directory" };
  if (status.isFIFO()) return { ...header, type: "FIFO" };
  if (status.isSymbolicLink()) {
    return { ...header, type: "SymbolicLink", linkpath: readlinkSync(path).replaceAll(sep, "/") };
  }
  if (!status.isFile()) return undefined;
  const id = `${status.dev} ${status.ino}`;
  if (status.nlink > 1 && links.has(id)) return { ...header, type: "Link", linkpath: links.get(id) };
  if (status.nlink > 1) links.set(id, name);
  return { ...header, type: "File", size: status.size };
}

function encode({ Header, Pax }: typeof import("tar"), data: HeaderData): Buffer {
  const block = Buffer.alloc(blockSize);
  const needsMore = new Header(data).encode(block);
  return needsMore ? Buffer.concat([new Pax(data).encode(), block]) : block;
}

function* withContent(header: Buffer, path: string, size: number): Generator<Buffer> {
  const file = openSync(path, "r");
  try {
    yield header;
    for (let left = size; left > 0; ) {
      const buffer = Buffer.allocUnsafe(Math.min(left, chunkSize));
      const read = readSync(file, buffer);
      if (read === 0) throw new HearthError(`${path} shrank while it was being read`);
      left -= read;
      yield buffer.subarray(0, read);
    }
    yield Buffer.alloc((blockSize - (size % blockSize)) % blockSize);
  } finally {
    closeSync(file);
  }
}

function* pieces(tar: typeof import("tar"), entries: Iterable<[path: string, name: string]>): Generator<Buffer> {
  const links: Links = new Map();
  for (const [path, name] of entries) {
    try {
      const header = headerOf(path, name, links);
      if (header?.size) yield* withContent(encode(tar, header), path, header.size);
      else if (header) yield encode(tar, header);
    } catch (cause) {
      if (isGone(cause) && !name.includes("\ufffd")) continue; // otherwise its name is not UTF-8
      throw new HearthError(`cannot read ${path}: ${(cause as Error).message}`, { cause });
    }
  }
  yield Buffer.alloc(2 * blockSize);
}

async function* gathered(small: Iterable<Buffer>): AsyncGenerator<Buffer> {
  let waiting: Buffer[] = [];
  let size = 0;
  for (const piece of small) {
    waiting.push(piece);
    size += piece.length;
    if (size < chunkSize) continue;
    yield Buffer.concat(waiting);
    await new Promise(setImmediate);
    waiting = [];
    size = 0;
  }
  yield Buffer.concat(waiting);
}

/** Lists the folder at once, so that a wrong path sends nothing. withTop adds an entry for the folder itself. */
export async function archive(folder: string, ignore: Ignore, withTop = false): Promise<AsyncIterable<Uint8Array>> {
  const top = realpathSync(folder);
  const names = [...(withTop ? ["."] : []), ...walk(top, ".", ignore)];
  const entries = names.map((name): [string, string] => [join(top, name), name]);
  return gathered(pieces(await import("tar"), entries));
}

export async function archiveOfFile(path: string, name: string): Promise<AsyncIterable<Uint8Array>> {
  return gathered(pieces(await import("tar"), [[path, name]]));
}
