// The web console shares this file and those that it imports, so they use nothing of Node's.
import { APIError, TransportError } from "./errors.js";
import type { ServerEvent } from "./events.js";

/** Raw bytes to send. A stream, such as one from `fs.createReadStream`, is sent as it is read. */
export type Content = string | Uint8Array | AsyncIterable<Uint8Array>;

export interface CallOptions {
  signal?: AbortSignal;
}

export interface Request extends CallOptions {
  method: string;
  path: string;
  query?: Record<string, string | number | boolean | string[] | Record<string, string> | undefined>;
  headers?: Record<string, string | undefined>;
  json?: object;
  content?: Content;
}

/** What the generated calls need of a transport. */
export interface Sender<Bytes, Socket> {
  call<T>(request: Request): Promise<T>;
  chunks(request: Request): AsyncGenerator<Bytes>;
  events(request: Request): AsyncGenerator<ServerEvent>;
  upgrade(request: Request): Promise<Socket>;
}

const maxDelaySeconds = 30;

export const segment = encodeURIComponent;

export function target({ path, query }: Request): string {
  const pairs = new URLSearchParams();
  for (const [name, value] of Object.entries(query ?? {})) {
    if (Array.isArray(value)) {
      for (const item of value) pairs.append(name, item);
    } else if (typeof value === "object") {
      for (const pair of Object.entries(value)) pairs.append(name, pair.join("="));
    } else if (value !== undefined) {
      pairs.append(name, String(value));
    }
  }
  return pairs.size > 0 ? `${path}?${pairs}` : path;
}

export function isStream(content: Content | undefined): content is AsyncIterable<Uint8Array> {
  return typeof content === "object" && !(content instanceof Uint8Array);
}

export function isTransient(error: unknown): boolean {
  if (!(error instanceof APIError)) return error instanceof TransportError;
  const fromProxy = error.code === "http" && [502, 503, 504].includes(error.status);
  return fromProxy || ["unavailable", "no_capacity", "interrupted"].includes(error.code);
}

/** Reports whether another attempt might succeed, and cannot do anything twice. */
export function mayRepeat(request: Request, error: unknown): boolean {
  if (isStream(request.content)) return false;
  if (error instanceof TransportError && !error.sent) return true;
  // A command that is slow to read has had a part of its input.
  if (error instanceof APIError && error.status === 429) return !request.path.endsWith("/input");
  return (request.method !== "POST" || request.headers?.["Idempotency-Key"] !== undefined) && isTransient(error);
}

/** Waits as long as suits that many earlier failures. */
export async function backOff(error: unknown, failures: number, signal?: AbortSignal): Promise<void> {
  const asked = error instanceof APIError ? error.retryAfterSeconds : 0;
  const seconds = Math.max(asked, 0.1 * 2 ** Math.min(failures, 6)) * (1 + Math.random() / 4);
  await sleep(1000 * Math.min(seconds, maxDelaySeconds), signal);
}

export async function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  signal?.throwIfAborted();
  await new Promise<void>((resolve) => {
    const timer = setTimeout(wake, ms);
    signal?.addEventListener("abort", wake);
    function wake(): void {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    }
  });
  signal?.throwIfAborted();
}
