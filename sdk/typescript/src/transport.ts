import { randomUUID } from "node:crypto";
import { type Duplex, Readable } from "node:stream";
import { Agent, type Dispatcher, EnvHttpProxyAgent } from "undici";
import { HearthError, TransportError } from "./errors.js";
import { parseEvents, type ServerEvent } from "./events.js";
import { refusal } from "./refusal.js";
import { backOff, isStream, mayRepeat, type Request, target } from "./request.js";
import { type Undo, undoable, undoFor } from "./undo.js";

export interface ClientOptions {
  /** Default: HEARTH_URL. */
  url?: string;
  /** Default: HEARTH_API_KEY, unless HEARTH_URL names another server. */
  apiKey?: string;
  /** A tenant below the key's own, to act as. Default: HEARTH_TENANT. */
  tenant?: string;
  /** The longest silence from the server. Default: 600. Zero is no limit. */
  timeoutSeconds?: number;
  /** Further attempts at a request that is safe to repeat. Default: 3. */
  retries?: number;
}

// The server pings every stream every 5 seconds.
const eventsTimeoutMs = 60_000;
// A reader that falls behind gets what has gathered as one piece.
const readAheadBytes = 1 << 20;
const loopback = /^(localhost|127(\.\d+){3}|\[::1\])$/;
const unsentCodes = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];

function translated(error: unknown, request: Request): unknown {
  if (error instanceof HearthError || request.signal?.aborted) return error;
  const { code = "", message } = error as NodeJS.ErrnoException;
  const text = `the connection to Hearth failed: ${message || code}`;
  return new TransportError(text, !unsentCodes.includes(code), { cause: error });
}

/** The server takes no key with a command, since a retry would run it again. */
function withIdempotencyKey(request: Request): Request {
  const { headers = {}, json } = request;
  if (!("Idempotency-Key" in headers) || (json && "command" in json && json.command)) return request;
  return { ...request, headers: { ...headers, "Idempotency-Key": headers["Idempotency-Key"] ?? randomUUID() } };
}

/** Sends requests, and sends them again where that is safe. */
export class Transport {
  readonly #server: URL;
  readonly #prefix: string;
  readonly #headers: Record<string, string | undefined>;
  readonly #timeoutMs: number;
  readonly #retries: number;
  readonly #dispatcher: Dispatcher;

  constructor(options: ClientOptions) {
    const ownURL = process.env.HEARTH_URL?.trim().replace(/\/+$/, "");
    const url = options.url?.replace(/\/+$/, "") ?? ownURL;
    const key = options.apiKey ?? (!ownURL || ownURL === url ? process.env.HEARTH_API_KEY : undefined);
    if (!url || !key) {
      throw new HearthError('pass url and apiKey, or set HEARTH_URL and HEARTH_API_KEY: eval "$(hearth env)"');
    }
    if (!/^https?:\/\//.test(url) || !URL.canParse(url)) throw new HearthError(`"${url}" is not an http or https URL`);
    this.#server = new URL(url);
    this.#prefix = this.#server.pathname.replace(/\/$/, "");
    const tenant = options.tenant ?? process.env.HEARTH_TENANT;
    this.#headers = {
      Authorization: `Bearer ${key.trim()}`,
      "X-Hearth-Tenant": tenant || undefined,
      "X-Hearth-On-Disconnect": "kill",
    };
    this.#timeoutMs = 1000 * (options.timeoutSeconds ?? 600);
    this.#retries = options.retries ?? 3;
    this.#dispatcher = this.#newDispatcher(false);
  }

  #newDispatcher(proxyTunnel: boolean): Dispatcher {
    const options = { keepAliveTimeout: 60_000, proxyTunnel };
    return loopback.test(this.#server.hostname) ? new Agent(options) : new EnvHttpProxyAgent(options);
  }

  async #attempt(request: Request, bodyTimeout: number): Promise<Dispatcher.ResponseData["body"]> {
    const { json, content } = request;
    const raw = isStream(content) ? Readable.from(content) : content;
    const reply = await this.#dispatcher.request({
      origin: this.#server.origin,
      path: this.#prefix + target(request),
      method: request.method,
      headers: { ...this.#headers, ...request.headers, "Content-Type": json && "application/json" },
      body: json ? JSON.stringify(json) : raw,
      headersTimeout: this.#timeoutMs,
      bodyTimeout,
      highWaterMark: readAheadBytes,
      signal: request.signal,
    });
    if (reply.statusCode >= 300) throw refusal(reply.statusCode, reply.headers, await reply.body.text());
    return reply.body;
  }

  /** givenUp ends the repeating, and not an attempt. */
  async #repeating<T>(original: Request, attempt: (request: Request) => Promise<T>, givenUp?: AbortSignal): Promise<T> {
    const request = withIdempotencyKey(original);
    for (let failures = 0; ; failures++) {
      try {
        return await attempt(request);
      } catch (cause) {
        const error = translated(cause, request);
        if (failures >= this.#retries || !mayRepeat(request, error)) throw error;
        // Only another attempt can tell what a request with a lost reply has begun.
        const isLost = error instanceof TransportError && error.sent;
        await backOff(error, failures, isLost ? request.signal : (givenUp ?? request.signal));
      }
    }
  }

  call<T>(request: Request): Promise<T> {
    const { signal } = request;
    const undo = signal && undoFor(request);
    if (!undo) return this.#call(request);
    const work = () => this.#call<T>({ ...request, signal: undefined }, signal);
    return undoable(signal, work, (reply) => this.#undo(undo, reply));
  }

  async #call<T>(request: Request, givenUp?: AbortSignal): Promise<T> {
    const attempt = async (each: Request) => (await this.#attempt(each, this.#timeoutMs)).text();
    const text = await this.#repeating(request, attempt, givenUp);
    return text ? JSON.parse(text) : (undefined as T);
  }

  #undo(undo: Undo, reply: unknown): Promise<unknown> {
    return Promise.allSettled(undo(reply).map((step) => this.#call(step)));
  }

  async *chunks(request: Request, timeoutMs = this.#timeoutMs, givenUp?: AbortSignal): AsyncGenerator<Buffer> {
    const body = await this.#repeating(request, (each) => this.#attempt(each, timeoutMs), givenUp);
    try {
      yield* body;
    } catch (error) {
      throw translated(error, request);
    }
  }

  events(original: Request): AsyncGenerator<ServerEvent> {
    const request = {
      ...original,
      headers: { ...original.headers, Accept: original.headers?.Accept ?? "text/event-stream" },
    };
    const { signal } = request;
    const undo = signal && undoFor(request);
    return undo ? this.#undoableEvents(request, signal, undo) : parseEvents(this.chunks(request, eventsTimeoutMs));
  }

  /** The first event says what the request has begun, so signal cuts the stream only after it. */
  async *#undoableEvents(request: Request, signal: AbortSignal, undo: Undo): AsyncGenerator<ServerEvent> {
    const connection = new AbortController();
    const events = parseEvents(this.chunks({ ...request, signal: connection.signal }, eventsTimeoutMs, signal));
    const first = await undoable(
      signal,
      () => events.next(),
      async ({ value }) => {
        await events.return(undefined);
        await this.#undo(undo, value.data);
      },
    );
    const cut = () => connection.abort(signal.reason);
    signal.addEventListener("abort", cut);
    if (signal.aborted) cut();
    try {
      if (first.done) throw new TransportError("the stream ended early");
      yield first.value;
      yield* events;
    } finally {
      signal.removeEventListener("abort", cut);
      await events.return(undefined);
    }
  }

  async upgrade(request: Request): Promise<Duplex> {
    const dispatcher = this.#newDispatcher(true);
    const path = this.#prefix + target(request);
    const options = { origin: this.#server.origin, path, headers: this.#headers, signal: request.signal };
    try {
      const { socket } = await dispatcher.upgrade({ ...options, protocol: "tcp" });
      socket.allowHalfOpen = true;
      return socket;
    } catch (error) {
      // undici drops the reply that refuses an upgrade. The same request without one brings it back.
      if ((error as Error).message === "bad upgrade") await this.call(request);
      throw translated(error, request);
    } finally {
      await dispatcher.close();
    }
  }

  close(): Promise<void> {
    return this.#dispatcher.close();
  }
}
