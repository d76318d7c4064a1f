import { signal } from "@preact/signals";
import { API } from "#sdk/api";
import { TransportError } from "#sdk/errors";
import { parseEvents, type ServerEvent } from "#sdk/events";
import { refusal } from "#sdk/refusal";
import { type Request, type Sender, target } from "#sdk/request";
import { actingAs, key as ownKey, signOut } from "./session";

/** Whether the last request got any answer. */
export const reachable = signal(true);

function lost(cause: unknown, request: Request): unknown {
  if (request.signal?.aborted) return cause;
  return new TransportError("the connection to Hearth failed", true, { cause });
}

/** Carries the generated calls over fetch, to the console's own origin. */
class Fetcher implements Sender<Uint8Array<ArrayBuffer>, never> {
  constructor(
    private readonly key: string,
    private readonly tenant: string,
  ) {}

  private async send(request: Request): Promise<Response> {
    const headers = new Headers({ Authorization: `Bearer ${this.key}` });
    const optional = { ...request.headers, "X-Hearth-Tenant": this.tenant };
    for (const [name, value] of Object.entries(optional)) {
      if (value) headers.set(name, value);
    }
    const body = request.json ? JSON.stringify(request.json) : (request.content as BodyInit | undefined);
    const { method, signal } = request;
    let reply: Response;
    try {
      // A sandbox's page on a subdomain could set cookies for this origin, so none are sent.
      reply = await fetch(target(request), { method, headers, body, signal, credentials: "omit", cache: "no-store" });
    } catch (cause) {
      if (!signal?.aborted) reachable.value = false;
      throw lost(cause, request);
    }
    reachable.value = true;
    if (reply.ok) return reply;
    const error = refusal(reply.status, Object.fromEntries(reply.headers), await reply.text());
    if (reply.status === 401 && this.key === ownKey) signOut(error.message);
    throw error;
  }

  async call<T>(request: Request): Promise<T> {
    const reply = await this.send(request);
    return reply.status === 204 ? (undefined as T) : reply.json();
  }

  async *chunks(request: Request): AsyncGenerator<Uint8Array<ArrayBuffer>> {
    const reply = await this.send(request);
    const reader = reply.body?.getReader();
    try {
      while (reader) {
        const { done, value } = await reader.read();
        if (done) return;
        yield value;
      }
    } catch (cause) {
      throw lost(cause, request);
    } finally {
      reader?.cancel().catch(() => {}); // it has failed already
    }
  }

  events(request: Request): AsyncGenerator<ServerEvent> {
    return parseEvents(this.chunks({ ...request, headers: { ...request.headers, Accept: "text/event-stream" } }));
  }

  upgrade(): Promise<never> {
    return Promise.reject(new TransportError("a browser cannot open a TCP connection", false));
  }
}

export type Client = API<Uint8Array<ArrayBuffer>, never>;

export function clientFor(key: string, tenant = ""): Client {
  return new API(new Fetcher(key, tenant));
}

export function callWithoutKey<T>(request: Request): Promise<T> {
  return new Fetcher("", "").call(request);
}

/** Names such as a secret's mean something only within one tenant, so a change to one acts as its owner. */
export function apiAs(tenant: string): Client {
  return clientFor(ownKey ?? "", tenant);
}

export const api: Client = apiAs(actingAs);
