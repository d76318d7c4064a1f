// Extracts a tar that a sandbox writes, as `hearth cp` does. Nothing is ever written through a link.
// tar's own Unpack drops the absolute links that a virtual environment has, and overwrites a file before it is whole.
import { randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { dirname, join, posix } from "node:path";
import type { ReadEntry } from "tar";
import { HearthError } from "./errors.js";

const moreOnWindows = /[\\:]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)/i;

function cleanName(name: string): string {
  const parts = name.split("/").filter((part) => part !== "" && part !== ".");
  const quoted = JSON.stringify(name.slice(0, 200));
  if (parts.includes("..") || (process.platform === "win32" && parts.some((part) => moreOnWindows.test(part)))) {
    throw new HearthError(`the archive has the name ${quoted}, which may lead out of its folder`);
  }
  if (name.includes("\ufffd")) throw new HearthError(`the archive has the name ${quoted}, which is not UTF-8`);
  return parts.join("/") || ".";
}

function statusOf(path: string): fs.Stats | undefined {
  return fs.lstatSync(path, { throwIfNoEntry: false });
}

function setAttributes(path: string, { type, mode = 0o644, mtime = new Date() }: ReadEntry): void {
  if (type === "Link") return;
  fs.lutimesSync(path, mtime, mtime);
  if (type !== "SymbolicLink") fs.chmodSync(path, mode & 0o1777); // never setuid
}

class Extraction {
  readonly #top: string;
  /** The folders that may be written into, each with whether this extraction has made it. */
  readonly #folders = new Map<string, boolean>();
  readonly #attributes = new Map<string, ReadEntry>();
  /** The file that is arriving. */
  #partial?: { path: string; descriptor: number };

  constructor(top: string) {
    this.#top = top;
  }

  enter(name: string): void {
    if (this.#folders.has(name)) return;
    const path = join(this.#top, name);
    if (name === ".") {
      fs.mkdirSync(dirname(path), { recursive: true });
    } else {
      this.enter(posix.dirname(name));
      if (statusOf(path)?.isSymbolicLink()) fs.unlinkSync(path);
    }
    const isNew = !fs.statSync(path, { throwIfNoEntry: false })?.isDirectory();
    if (isNew) fs.mkdirSync(path);
    this.#folders.set(name, isNew);
  }

  /** Node cannot make a FIFO, so those are left out as devices are. */
  add(entry: ReadEntry): void {
    const name = cleanName(entry.path);
    if (entry.type === "Directory") {
      this.enter(name);
      if (this.#folders.get(name)) this.#attributes.set(name, entry);
    } else if (name === ".") {
      throw new HearthError("the archive's top is not a folder");
    } else if (entry.type === "File" || entry.type === "OldFile") {
      this.#addFile(name, entry);
    } else if (entry.type === "SymbolicLink") {
      const { path, complete } = this.#place(name, entry);
      fs.symlinkSync(entry.linkpath ?? "", path);
      complete();
    } else if (entry.type === "Link") {
      this.#addHardLink(name, entry);
    }
    entry.resume();
  }

  /** Returns where to make the entry, and a function that then puts it in its place. */
  #place(name: string, entry: ReadEntry): { path: string; complete: () => void } {
    this.enter(posix.dirname(name));
    const target = join(this.#top, name);
    const old = statusOf(target);
    if (old?.isDirectory()) throw new HearthError(`${target} is a folder, and the archive has a file there`);
    const path = old ? join(dirname(target), `.hearth-${randomUUID()}`) : target;
    const complete = () => {
      setAttributes(path, entry);
      if (!old) return;
      fs.renameSync(path, target);
      fs.rmSync(path, { force: true }); // a rename between two names of one file leaves both
    };
    return { path, complete };
  }

  #addHardLink(name: string, entry: ReadEntry): void {
    const original = cleanName(entry.linkpath ?? "");
    if (!this.#folders.has(posix.dirname(original)) || !statusOf(join(this.#top, original))?.isFile()) {
      throw new HearthError(`${JSON.stringify(name)} is a hard link to what is not a file of the archive`);
    }
    const { path, complete } = this.#place(name, entry);
    fs.linkSync(join(this.#top, original), path);
    complete();
  }

  #addFile(name: string, entry: ReadEntry): void {
    const { path, complete } = this.#place(name, entry);
    const descriptor = fs.openSync(path, "wx", 0o600);
    this.#partial = { path, descriptor };
    entry.on("end", () => {
      this.#partial = undefined;
      fs.closeSync(descriptor);
      complete();
    });
    entry.on("data", (data) => fs.writeFileSync(descriptor, data));
  }

  /** Comes last, because a folder may be read-only, and each entry changes its folder's time. */
  finish(): void {
    if (this.#partial) {
      fs.closeSync(this.#partial.descriptor);
      fs.unlinkSync(this.#partial.path);
    }
    const deepestFirst = [...this.#attributes].sort(([a], [b]) => b.split("/").length - a.split("/").length);
    for (const [name, entry] of deepestFirst) setAttributes(join(this.#top, name), entry);
  }
}

export async function extract(chunks: AsyncIterable<Buffer>, into: string): Promise<void> {
  const { Parser } = await import("tar");
  const extraction = new Extraction(into);
  // The parser calls all of its listeners from within write, so their errors come out of that.
  const parser = new Parser({ strict: true, brotli: false, zstd: false });
  let ended = false;
  parser.on("entry", (entry: ReadEntry) => extraction.add(entry));
  parser.on("eof", () => {
    ended = true;
  });
  parser.on("error", (cause: Error) => {
    throw new HearthError(`the archive is malformed: ${cause.message}`, { cause });
  });
  try {
    for await (const chunk of chunks) parser.write(chunk);
    if (!ended) throw new HearthError("the archive was cut short");
    extraction.enter(".");
  } finally {
    extraction.finish();
  }
}
