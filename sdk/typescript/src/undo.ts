// How to take back what an aborted request has begun, once its reply has said what that is.
import { setTimeout as sleep } from "node:timers/promises";
import type { Request } from "./request.js";
import type * as types from "./types.js";

interface Made {
  id: string;
  sandboxes?: Made[];
}

export type Undo = (reply: unknown) => Request[];

/** How long an aborted call waits to be undone. After that the undoing goes on in the background. */
const undoWaitMs = 10_000;

/** Such a reply comes too late, so the server undoes the request when its client hangs up. */
function awaitsExit(command?: types.CommandRequest | null): boolean {
  return Boolean(command && !command.background);
}

function forEach(step: (id: string) => Request): Undo {
  return (reply) => {
    const made = reply as Made;
    return (made.sandboxes ?? [made]).map(({ id }) => step(id));
  };
}

function deleteFrom(collection: string): Undo {
  return forEach((id) => ({ method: "DELETE", path: `${collection}/${id}` }));
}

/** What the caller has named stays, since a retry finds it and may be using it already. */
export function undoFor({ method, path, headers, json }: Request): Undo | undefined {
  if (method !== "POST" || headers?.["Idempotency-Key"] !== undefined) return undefined;
  const body = json as types.CreateRequest & types.CommandRequest & types.SnapshotRequest;
  switch (path.replace(/^\/v1\/sandboxes\/[^/]+\//, "")) {
    case "/v1/sandboxes":
      return awaitsExit(body.command) ? undefined : deleteFrom(path);
    case "/v1/sandboxes/batch":
    case "fork":
      return deleteFrom("/v1/sandboxes");
    case "snapshots":
      return body.name ? undefined : deleteFrom("/v1/snapshots");
    case "commands":
      if (!headers?.Accept && awaitsExit(body)) return undefined;
      return forEach((id) => ({ method: "POST", path: `${path}/${id}/signal`, json: { signal: "SIGKILL" } }));
    case "/v1/projects":
      return (reply) => {
        const { project } = reply as types.ComposeReply;
        return project ? deleteFrom(path)(project) : [];
      };
    case "/v1/templates":
      return forEach((id) => ({ method: "POST", path: `/v1/builds/${id}/cancel` }));
    case "/v1/keys":
    case "/v1/webhooks":
      return deleteFrom(path);
    default:
      return undefined;
  }
}

/** Lets work run to its end. If signal is aborted first, this passes the work's result to undo, and throws. */
export async function undoable<T>(
  signal: AbortSignal,
  work: () => Promise<T>,
  undo: (result: T) => Promise<unknown>,
): Promise<T> {
  signal.throwIfAborted();
  const working = work();
  await new Promise<void>((resolve) => {
    const wake = () => {
      signal.removeEventListener("abort", wake);
      resolve();
    };
    signal.addEventListener("abort", wake);
    working.then(wake, wake);
  });
  if (!signal.aborted) return working;
  const undoing = working.then(undo).catch(() => {}); // the caller is getting its abort, and has no use for this
  await Promise.race([undoing, sleep(undoWaitMs, undefined, { ref: false })]);
  throw signal.reason;
}
