// Gives the server what a Compose file names, and nothing from outside a root folder.
import { createHash } from "node:crypto";
import { realpathSync, statSync } from "node:fs";
import { isAbsolute, relative, resolve, sep } from "node:path";
import { pack, readText } from "./context.js";
import { fromDockerignore } from "./dockerignore.js";
import { HearthError } from "./errors.js";
import { archive, archiveOfFile } from "./pack.js";
import type * as types from "./types.js";

const mountedFile = "file";

type Chunks = AsyncIterable<Uint8Array>;

export class ProjectFolder {
  readonly #folder: string;
  readonly #root: string;

  constructor(folder: string, root = folder) {
    this.#folder = realpathSync(folder);
    this.#root = realpathSync(root);
  }

  /** upload stores an archive and returns its id. */
  async supply(need: types.ComposeNeed, upload: (chunks: Chunks) => Promise<string>): Promise<types.ComposeInput> {
    if (need.kind === "variable") {
      return Object.hasOwn(process.env, need.name) ? { text: process.env[need.name] } : { missing: true };
    }
    const named = resolve(this.#folder, need.name);
    const status = statSync(named, { throwIfNoEntry: false });
    // .env is also a usual name for a Python environment.
    if (!status || (need.kind === "text" && status.isDirectory())) return { missing: true };
    const path = realpathSync(named);
    const fromRoot = relative(this.#root, path);
    if (fromRoot.split(sep)[0] === ".." || isAbsolute(fromRoot)) {
      throw new HearthError(`the Compose file needs ${path}, which is outside ${this.#root}; root allows more`);
    }
    if (!status.isDirectory() && !status.isFile()) throw new HearthError(`${path} is neither a file nor a folder`);
    if (need.kind === "text") return { text: await readText(path) };

    const hash = createHash("sha256");
    const chunks = await this.#archive(need, path, status.isFile());
    async function* hashed(): Chunks {
      for await (const chunk of chunks) {
        hash.update(chunk);
        yield chunk;
      }
    }
    const input: types.ComposeInput = { is_file: status.isFile() };
    if (need.upload) input.upload = await upload(hashed());
    else for await (const chunk of chunks) hash.update(chunk);
    return { ...input, digest: hash.digest("hex") };
  }

  #archive(need: types.ComposeNeed, path: string, isFile: boolean): Promise<Chunks> {
    if (need.kind === "context") return pack(path, need.dockerfile && resolve(this.#folder, need.dockerfile));
    return isFile ? archiveOfFile(path, mountedFile) : archive(path, fromDockerignore(""));
  }
}
