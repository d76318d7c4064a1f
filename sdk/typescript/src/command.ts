import { StringDecoder } from "node:string_decoder";
import type { API } from "./api.js";
import { acceptBinary, resumed, type ServerEvent } from "./events.js";
import type { CallOptions, Content } from "./request.js";
import type * as types from "./types.js";

export interface Output {
  stream: "stdout" | "stderr";
  data: Buffer;
}

export interface Result {
  /** 128 plus the number after a signal. */
  exit_code: number;
  stdout: string;
  stderr: string;
  stdout_bytes: Buffer;
  stderr_bytes: Buffer;
  timed_out: boolean;
  out_of_memory: boolean;
  /** A stream passed maxOutput, or its start was no longer kept when it was first read. */
  truncated: boolean;
}

export interface WaitOptions extends CallOptions {
  onStdout?: (text: string) => void;
  onStderr?: (text: string) => void;
  /** How many bytes of each stream the result keeps. Default: 64 MiB. */
  maxOutput?: number;
}

/** Keeps the start of one stream, and passes all of it on as text that is never cut inside a character. */
class Capture {
  truncated = false;
  readonly #kept: Buffer[] = [];
  readonly #decoder = new StringDecoder();
  readonly #onText?: (text: string) => void;
  #room: number;

  constructor(onText?: (text: string) => void, limit = 64 << 20) {
    this.#onText = onText;
    this.#room = limit;
  }

  add(data: Buffer): void {
    this.truncated ||= data.length > this.#room;
    if (this.#room > 0) this.#kept.push(data.subarray(0, this.#room));
    this.#room = Math.max(0, this.#room - data.length);
    if (this.#onText) this.#pass(this.#decoder.write(data));
  }

  end(): Buffer {
    this.#pass(this.#decoder.end());
    return Buffer.concat(this.#kept);
  }

  /** Leaves out a last character that the limit has cut in two. */
  text(kept: Buffer): string {
    return this.truncated ? new StringDecoder().write(kept) : kept.toString();
  }

  #pass(text: string): void {
    if (text) this.#onText?.(text);
  }
}

function bytesOf(data: unknown): Buffer {
  if (data instanceof Uint8Array) return Buffer.from(data.buffer, data.byteOffset, data.length);
  return Buffer.from((data as { data: string }).data, "base64");
}

/** A process in a sandbox. Iterating yields its output from where the last reader stopped, even across a cut. */
export class Command {
  readonly id: string;
  pid: number;
  /** Set once its output has been read to the end. */
  exit?: types.Exit;
  readonly #api: API;
  readonly #sandbox: string;
  #openEvents?: AsyncIterable<ServerEvent>;
  #lastID?: string;
  #startLost = false;

  constructor(api: API, sandbox: string, id: string, pid = 0, events?: AsyncIterable<ServerEvent>) {
    this.id = id;
    this.pid = pid;
    this.#api = api;
    this.#sandbox = sandbox;
    this.#openEvents = events;
    this.#lastID = events && "0";
  }

  #attach(signal?: AbortSignal): AsyncIterable<ServerEvent> {
    const events = this.#openEvents;
    this.#openEvents = undefined;
    const options = { last_event_id: this.#lastID, accept: acceptBinary, signal };
    return events ?? this.#api.attachCommand(this.#sandbox, this.id, options);
  }

  async *output({ signal }: CallOptions = {}): AsyncGenerator<Output> {
    for await (const { id, name, data } of resumed(() => this.#attach(signal), "exit", signal)) {
      if (name === "start") {
        const started = data as types.Command;
        this.pid = started.pid;
        this.#startLost ||= started.truncated ?? false;
      } else if (name === "exit") {
        this.exit = data as types.Exit;
      } else if (name === "stdout" || name === "stderr") {
        this.#lastID = id;
        yield { stream: name, data: bytesOf(data) };
      }
    }
  }

  [Symbol.asyncIterator](): AsyncGenerator<Output> {
    return this.output();
  }

  /** Reads the rest of the output. */
  async wait({ onStdout, onStderr, maxOutput, signal }: WaitOptions = {}): Promise<Result> {
    const captures = { stdout: new Capture(onStdout, maxOutput), stderr: new Capture(onStderr, maxOutput) };
    for await (const { stream, data } of this.output({ signal })) captures[stream].add(data);
    const stdout = captures.stdout.end();
    const stderr = captures.stderr.end();
    return {
      exit_code: this.exit?.exit_code ?? 0,
      stdout: captures.stdout.text(stdout),
      stderr: captures.stderr.text(stderr),
      stdout_bytes: stdout,
      stderr_bytes: stderr,
      timed_out: this.exit?.timed_out ?? false,
      out_of_memory: this.exit?.out_of_memory ?? false,
      truncated: this.#startLost || captures.stdout.truncated || captures.stderr.truncated,
    };
  }

  /** Sends input. The command needs a terminal or open_stdin. */
  write(content: Content, options: CallOptions & { close?: boolean } = {}): Promise<void> {
    return this.#api.sendInput(this.#sandbox, this.id, content, options);
  }

  resize(cols: number, rows: number): Promise<void> {
    return this.#api.resizeTerminal(this.#sandbox, this.id, { cols, rows });
  }

  /** Takes a name such as SIGTERM. */
  signal(signal: string): Promise<void> {
    return this.#api.signalCommand(this.#sandbox, this.id, { signal });
  }

  /** Ends the whole process tree. */
  kill(): Promise<void> {
    return this.signal("SIGKILL");
  }
}
