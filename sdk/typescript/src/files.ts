import { buffer } from "node:stream/consumers";
import type { API } from "./api.js";
import { excluding } from "./dockerignore.js";
import { NotFoundError } from "./errors.js";
import { extract } from "./extract.js";
import { archive } from "./pack.js";
import type { CallOptions, Content } from "./request.js";
import type * as types from "./types.js";

interface FileOptions extends CallOptions {
  /** Relative paths start at this user's home, and new files are theirs. */
  user?: string;
}

interface FolderOptions extends FileOptions {
  /** What to leave out, such as "node_modules", "*.pyc" or "/build". One with no slash matches at any depth. */
  exclude?: string[];
}

/** A sandbox's files. */
export class Files {
  readonly #api: API;
  readonly #sandbox: string;

  constructor(api: API, sandbox: string) {
    this.#api = api;
    this.#sandbox = sandbox;
  }

  /** Replaces a file once all of it has arrived, and creates its parents. */
  write(path: string, content: Content, options: FileOptions & { mode?: number } = {}): Promise<types.File> {
    return this.#api.writeFile(this.#sandbox, content, { ...options, path, mode: options.mode?.toString(8) });
  }

  stream(path: string, options?: FileOptions): AsyncGenerator<Buffer> {
    return this.#api.readFile(this.#sandbox, { ...options, path });
  }

  readBytes(path: string, options?: FileOptions): Promise<Buffer> {
    return buffer(this.stream(path, options));
  }

  async readText(path: string, options?: FileOptions): Promise<string> {
    const content = await this.readBytes(path, options);
    return content.toString();
  }

  async list(path = ".", options?: FileOptions & { depth?: number }): Promise<types.File[]> {
    const listing = await this.#api.listFiles(this.#sandbox, { ...options, path });
    return listing.files;
  }

  stat(path: string, options?: FileOptions): Promise<types.File> {
    return this.#api.statFile(this.#sandbox, { ...options, path });
  }

  async exists(path: string, options?: FileOptions): Promise<boolean> {
    try {
      await this.stat(path, options);
      return true;
    } catch (error) {
      if (error instanceof NotFoundError && error.code === "file_not_found") return false;
      throw error;
    }
  }

  mkdir(path: string, options?: FileOptions): Promise<types.File> {
    return this.#api.makeDirectory(this.#sandbox, { ...options, path });
  }

  move(path: string, to: string, options?: FileOptions): Promise<types.File> {
    return this.#api.moveFile(this.#sandbox, { ...options, path, to });
  }

  /** Removes a file or a tree. One that is missing is no error. */
  remove(path: string, options?: FileOptions): Promise<void> {
    return this.#api.removeFile(this.#sandbox, { ...options, path });
  }

  /** Adds what is in the folder local to the folder remote, in one call. It keeps modes, times and links. */
  async uploadDir(local: string, remote: string, { exclude = [], ...options }: FolderOptions = {}): Promise<void> {
    const content = await archive(local, excluding(exclude), true);
    await this.#api.writeArchive(this.#sandbox, content, { ...options, path: remote });
  }

  /** Adds what is in the folder remote to the folder local, or only what has changed since a snapshot. */
  downloadDir(remote: string, local: string, options?: FolderOptions & { since?: string }): Promise<void> {
    return extract(this.#api.readArchive(this.#sandbox, { ...options, path: remote }), local);
  }

  /** Lists what has been added, modified and deleted in a folder since a snapshot. */
  async changes(path: string, options: FolderOptions & { since: string }): Promise<types.FileChange[]> {
    const found: types.FileChange[] = [];
    let cursor: string | undefined;
    do {
      const page = await this.#api.listFileChanges(this.#sandbox, { ...options, path, cursor });
      found.push(...page.changes);
      cursor = page.next;
    } while (cursor);
    return found;
  }
}
