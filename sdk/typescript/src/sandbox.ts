import { randomUUID } from "node:crypto";
import type { Duplex } from "node:stream";
import { buffer } from "node:stream/consumers";
import { type Client, defaultClient } from "./client.js";
import { Command, type Result, type WaitOptions } from "./command.js";
import { APIError, CommandError, ConflictError, NotFoundError } from "./errors.js";
import { acceptBinary } from "./events.js";
import { Files } from "./files.js";
import type { CallOptions, Content } from "./request.js";
import { loginShell } from "./shell.js";
import type * as types from "./types.js";

export type CommandOptions = Pick<types.CommandRequest, "env" | "cwd" | "user" | "timeout_seconds" | "terminal">;

export interface RunOptions extends CommandOptions, WaitOptions {
  stdin?: Content;
  /** Throw CommandError unless the exit code is zero. */
  check?: boolean;
}

interface WithClient extends CallOptions {
  /** Default: one that is shared, and reads HEARTH_URL and HEARTH_API_KEY. */
  client?: Client;
}

interface CreateOptions extends WithClient {
  /** Default: a random one, which serves the SDK's own retries. */
  idempotency_key?: string;
}

/** Sandboxes that were created together. Declared with `await using`, they are deleted when the block ends. */
export interface Batch extends Array<Sandbox>, AsyncDisposable {
  /** Ends, in one request, every sandbox that has the batch's mark in its metadata. */
  delete(): Promise<void>;
}

// Longer input does not travel in the command's JSON, where an escape can make one character six bytes.
const maxInlineStdin = 64 << 10;
const exitKilled = 137;

function commandRequest(command: string | string[]): types.CommandRequest {
  return typeof command === "string" ? { shell: command } : { argv: command };
}

/** Declared with `await using`, it is deleted when the block ends. Otherwise its timeout ends it. */
export class Sandbox {
  readonly id: string;
  readonly client: Client;
  readonly files: Files;
  /** As of the last call that returned it. */
  info: types.Sandbox;

  constructor(info: types.Sandbox, client: Client) {
    this.id = info.id;
    this.client = client;
    this.files = new Files(client, info.id);
    this.info = info;
  }

  /** Returns a running sandbox. It waits for an image's pull, unless pull_wait_seconds is given. */
  static async create(request: types.CreateRequest = {}, options: CreateOptions = {}): Promise<Sandbox> {
    const { client = defaultClient(), signal } = options;
    return new Sandbox(await afterPull(client, request, signal, () => client.createSandbox(request, options)), client);
  }

  /** Returns count running sandboxes that are alike, or leaves none. */
  static async batch(count: number, request: types.CreateRequest = {}, options: CreateOptions = {}): Promise<Batch> {
    const { client = defaultClient(), signal, idempotency_key } = options;
    const mark = { "hearth.batch": idempotency_key ?? randomUUID() };
    const sandbox = { ...request, metadata: { ...request.metadata, ...mark } };
    const create = () => client.createSandboxes({ count, sandbox }, { idempotency_key, signal });
    const created = await afterPull(client, request, signal, create);
    const deleteAll = async () => {
      await client.deleteSandboxes({ metadata: mark });
    };
    const sandboxes = created.sandboxes.map((info) => new Sandbox(info, client));
    return Object.assign(sandboxes, { delete: deleteAll, [Symbol.asyncDispose]: deleteAll });
  }

  static async get(id: string, { client = defaultClient(), signal }: WithClient = {}): Promise<Sandbox> {
    return new Sandbox(await client.getSandbox(id, { signal }), client);
  }

  /** Yields the sandboxes that match, newest first, from every page. */
  static async *list(
    options: WithClient & { state?: string; template?: string; metadata?: Record<string, string> } = {},
  ): AsyncGenerator<Sandbox> {
    const { client = defaultClient(), ...filters } = options;
    let cursor: string | undefined;
    do {
      const page = await client.listSandboxes({ ...filters, cursor });
      yield* page.sandboxes.map((info) => new Sandbox(info, client));
      cursor = page.next;
    } while (cursor);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.delete();
  }

  /** Runs a shell line or a list of arguments to its end. If the call is aborted, the command is killed. */
  async run(command: string | string[], options: RunOptions = {}): Promise<Result> {
    const { stdin, check, onStdout, onStderr, maxOutput, signal, ...rest } = options;
    const inline = typeof stdin === "string" && stdin.length <= maxInlineStdin;
    const streamed = inline ? undefined : stdin;
    const input = inline ? { stdin } : { open_stdin: streamed !== undefined };
    const request = { ...commandRequest(command), ...rest, ...input };
    const events = this.client.runCommandEvents(this.id, request, { accept: acceptBinary, signal });
    const start = await events.next();
    const { id, pid } = start.value.data as types.Command;
    const running = new Command(this.client, this.id, id, pid, events);
    const result = await finish(running, streamed, { onStdout, onStderr, maxOutput, signal });
    if (check && result.exit_code !== 0) throw new CommandError(result);
    return result;
  }

  /** Starts a command, which runs whether or not its output is read. The last 16 MiB of that are kept. */
  async start(
    command: string | string[],
    options: CommandOptions & CallOptions & { open_stdin?: boolean } = {},
  ): Promise<Command> {
    const { signal, ...rest } = options;
    const request = { ...commandRequest(command), ...rest, background: true };
    const { id, pid } = await this.client.runCommand(this.id, request, { signal });
    return new Command(this.client, this.id, id, pid);
  }

  /** Starts a login shell on a terminal. */
  terminal(cols = 80, rows = 24, options: CommandOptions & CallOptions = {}): Promise<Command> {
    return this.start(loginShell, { ...options, terminal: { cols, rows }, open_stdin: true });
  }

  /** Returns a command that was started earlier, by any client. */
  attach(commandID: string): Command {
    return new Command(this.client, this.id, commandID);
  }

  /** Connects to a TCP server in the sandbox, even one that is bound to its loopback. */
  dial(port: number, options?: CallOptions): Promise<Duplex> {
    return this.client.dialPort(this.id, port, options);
  }

  /** Returns a link that opens one port in a browser, by default for an hour. */
  preview(port: number, options: Omit<types.PreviewRequest, "port"> = {}): Promise<types.Preview> {
    return this.client.createPreview(this.id, { ...options, port });
  }

  /** Returns the address of the sandbox's Chromium, for Playwright's connectOverCDP. */
  browser(request: types.BrowserRequest = {}): Promise<types.Browser> {
    return this.client.openBrowser(this.id, request);
  }

  /** Returns a PNG of a desktop's screen. */
  screenshot(options?: CallOptions): Promise<Buffer> {
    return buffer(this.client.getScreen(this.id, options));
  }

  /** Uses a desktop's mouse and keyboard. */
  act(...actions: types.ScreenAction[]): Promise<void> {
    return this.client.useScreen(this.id, { actions });
  }

  async refresh(): Promise<types.Sandbox> {
    this.info = await this.client.getSandbox(this.id);
    return this.info;
  }

  async update(request: types.UpdateRequest): Promise<void> {
    this.info = await this.client.updateSandbox(this.id, request);
  }

  async setNetwork(policy: types.Network): Promise<void> {
    await this.client.setNetwork(this.id, policy);
  }

  async pause(): Promise<void> {
    this.info = await this.client.pauseSandbox(this.id);
  }

  async suspend(request?: types.SuspendRequest): Promise<void> {
    this.info = await this.client.suspendSandbox(this.id, request);
  }

  async resume(request?: types.ResumeRequest): Promise<void> {
    this.info = await this.client.resumeSandbox(this.id, request);
  }

  /** Saves the sandbox and lets it go on. The snapshot's id works as a template. */
  snapshot(request?: types.SnapshotRequest, options?: CallOptions): Promise<types.Snapshot> {
    return this.client.createSnapshot(this.id, request, options);
  }

  async rollback(snapshot: types.Snapshot | string): Promise<void> {
    const name = typeof snapshot === "string" ? snapshot : snapshot.id;
    this.info = await this.client.rollBackSandbox(this.id, { snapshot: name });
  }

  /** Returns copies of the sandbox, memory and all. */
  async fork(request?: types.ForkRequest, options?: CallOptions): Promise<Sandbox[]> {
    const copies = await this.client.forkSandbox(this.id, request, options);
    return copies.sandboxes.map((info) => new Sandbox(info, this.client));
  }

  /** Ends the sandbox in any state. One that is gone already is no error. */
  async delete(): Promise<void> {
    try {
      await this.client.deleteSandbox(this.id);
    } catch (error) {
      const isGone = error instanceof NotFoundError && error.code === "sandbox_not_found"; // not a proxy's own 404
      if (!isGone) throw error;
    }
  }
}

async function afterPull<T>(
  client: Client,
  request: types.CreateRequest,
  signal: AbortSignal | undefined,
  create: () => Promise<T>,
): Promise<T> {
  try {
    return await create();
  } catch (error) {
    const pull = error instanceof APIError && error.code === "image_pulling" && error.build;
    if (!pull || request.pull_wait_seconds !== undefined) throw error;
    await client.waitForBuild(pull, { signal });
  }
  return create();
}

/** Sends the input while it reads the output, since a command may wait on either. */
async function finish(command: Command, stdin: Content | undefined, options: WaitOptions): Promise<Result> {
  const abandon = () => command.kill().catch(() => {}); // the caller is about to get the first error
  const feeding = new AbortController();
  let inputFailure: unknown;
  if (stdin !== undefined) {
    command.write(stdin, { close: true, signal: feeding.signal }).catch((error) => {
      const stoppedReading = error instanceof ConflictError && error.code === "conflict";
      if (stoppedReading || feeding.signal.aborted) return;
      inputFailure = error;
      return abandon();
    });
  }
  try {
    const result = await command.wait(options);
    if (inputFailure && result.exit_code === exitKilled) throw inputFailure;
    return result;
  } catch (error) {
    await abandon();
    throw error;
  } finally {
    feeding.abort();
  }
}
