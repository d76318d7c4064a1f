import { APIError, TransportError } from "./errors.js";
import { apiError } from "./refusal.js";
import { backOff, isTransient } from "./request.js";
import type * as types from "./types.js";

export interface ServerEvent {
  id?: string;
  name: string;
  data: unknown;
}

const maxReattaches = 8;

function field(block: string, name: string): string | undefined {
  const line = block.split("\n").find((each) => each.startsWith(`${name}: `));
  return line?.slice(name.length + 2);
}

/** Asks for a command's output as it is. Such an event's data is a Uint8Array. */
export const acceptBinary = "application/vnd.hearth.binary-events, text/event-stream";

const newline = 10;

function findBlankLine(bytes: Uint8Array): number {
  let at = bytes.indexOf(newline);
  while (at >= 0 && bytes[at + 1] !== newline) at = bytes.indexOf(newline, at + 1);
  return at;
}

function joined(first: Uint8Array, second: Uint8Array): Uint8Array {
  if (first.length === 0) return second;
  const both = new Uint8Array(first.length + second.length);
  both.set(first);
  both.set(second, first.length);
  return both;
}

/** Reads Hearth's Server-Sent Events, and its binary ones. It throws an error event. */
export async function* parseEvents(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<ServerEvent> {
  const decoder = new TextDecoder();
  let rest: Uint8Array = new Uint8Array();
  for await (const chunk of chunks) {
    rest = joined(rest, chunk);
    for (let blank = findBlankLine(rest); blank >= 0; blank = findBlankLine(rest)) {
      const block = decoder.decode(rest.subarray(0, blank));
      const end = blank + 2 + Number(field(block, "length") ?? 0);
      if (end > rest.length) break;
      const raw = rest.subarray(blank + 2, end);
      rest = rest.subarray(end);
      const name = field(block, "event");
      if (name === undefined) continue;
      const text = field(block, "data");
      const event = { id: field(block, "id"), name, data: text === undefined ? raw : JSON.parse(text) };
      if (name === "error") throw apiError(event.data as types.Error);
      yield event;
    }
  }
}

/** Yields events up to the one named `last`. After a cut it calls `attach` again, which must know where to go on. */
export async function* resumed(
  attach: () => AsyncIterable<ServerEvent>,
  last: string | undefined,
  signal?: AbortSignal,
): AsyncGenerator<ServerEvent> {
  for (let failures = 0; ; failures++) {
    let ended = false;
    try {
      for await (const event of attach()) {
        failures = 0;
        ended = event.name === last;
        yield event;
      }
      throw new TransportError("the stream ended early");
    } catch (error) {
      if (ended) return;
      // The server carries a stream across a snapshot itself, so this one was cut by a rollback.
      if (error instanceof APIError && error.code === "interrupted") throw error;
      if (failures >= maxReattaches || !isTransient(error)) throw error;
      await backOff(error, failures, signal);
    }
  }
}
