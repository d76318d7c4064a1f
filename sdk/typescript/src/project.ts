import { type Client, defaultClient } from "./client.js";
import { HearthError, NotFoundError } from "./errors.js";
import { ProjectFolder } from "./inputs.js";
import type { CallOptions } from "./request.js";
import { Sandbox } from "./sandbox.js";
import type * as types from "./types.js";

export interface ProjectOptions extends CallOptions {
  /** Default: one that is shared, and reads HEARTH_URL and HEARTH_API_KEY. */
  client?: Client;
  /** The folder that the Compose file's paths must stay within. Default: the project's own. */
  root?: string;
  onLog?: (line: string) => void;
}

// It is far more than a project takes, and ends the talk with a server that keeps asking.
const maxRounds = 200;

/** The services of a Compose file. Declared with `await using`, they are deleted when the block ends. */
export class Project {
  readonly id: string;
  readonly client: Client;
  readonly services: Record<string, Sandbox>;

  constructor(info: types.Project, client: Client) {
    this.id = info.id;
    this.client = client;
    const services = Object.entries(info.services).map(([name, each]) => [name, new Sandbox(each, client)]);
    this.services = Object.fromEntries(services);
  }

  /** Builds and pulls what is missing, and returns once the services are ready. */
  static async create(
    folder = ".",
    request: types.ComposeRequest = {},
    options: ProjectOptions = {},
  ): Promise<Project> {
    const { project } = await ask(folder, request, options);
    if (!project) throw new HearthError("build_only starts no project; call build");
    return new Project(project, options.client ?? defaultClient());
  }

  /** Builds and pulls what create would, and starts nothing. */
  static async build(folder = ".", request: types.ComposeRequest = {}, options: ProjectOptions = {}): Promise<void> {
    await ask(folder, { ...request, build_only: true }, options);
  }

  static async get(id: string, { client = defaultClient(), signal }: ProjectOptions = {}): Promise<Project> {
    return new Project(await client.getProject(id, { signal }), client);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.delete();
  }

  /** Ends every service. A project that is gone already is no error. */
  async delete(): Promise<void> {
    try {
      await this.client.deleteProject(this.id);
    } catch (error) {
      if (!(error instanceof NotFoundError && error.code === "not_found")) throw error;
    }
  }
}

/** Repeats the request until the server wants nothing more. */
async function ask(path: string, request: types.ComposeRequest, options: ProjectOptions): Promise<types.ComposeReply> {
  const { client = defaultClient(), root, onLog, signal } = options;
  const folder = new ProjectFolder(path, root);
  const upload = async (chunks: AsyncIterable<Uint8Array>) => (await client.uploadArchive(chunks, { signal })).id;
  const inputs: Record<string, types.ComposeInput> = {};
  for (let round = 0; round < maxRounds; round++) {
    const reply = await client.createProject({ ...request, inputs }, { signal });
    const { needs = [], builds = [] } = reply;
    if (needs.length === 0 && builds.length === 0) return reply;
    for (const need of needs) inputs[need.key] = await folder.supply(need, upload);
    for (const build of builds) await client.waitForBuild(build, { onLog, signal });
  }
  throw new HearthError(`the server still wants more after ${maxRounds} requests`);
}
