import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
import { cache, useData } from "../../api/data";
import { duration, Status } from "../../ui/format";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/table";
import { Time } from "../../ui/time";

const maxEntries = 5000;
const shownAtFirst = 100;

/** Asks only for what has come since the last time. */
async function catchUp(id: string, signal: AbortSignal): Promise<types.History> {
  let history = cache.getQueryData<types.History>(["history", id]);
  do {
    const page: types.History = await api.getHistory(id, { cursor: history?.tail, limit: 1000, signal });
    history = { ...page, entries: [...(history?.entries ?? []), ...page.entries].slice(-maxEntries) };
  } while (history.next);
  return history;
}

/** A long command has an entry for its start and another for its end, which replaces the first. */
function newestFirst(entries: types.HistoryEntry[]): types.HistoryEntry[] {
  // Stored histories may have several commands under one id, so an end replaces only the start that came last.
  const ended = new Set<string>();
  return [...entries].reverse().filter(({ command_id, command, duration_ms }) => {
    if (!command_id) return true;
    const key = `${command_id} ${command}`;
    if (typeof duration_ms !== "number") return !ended.delete(key);
    ended.add(key);
    return true;
  });
}

function withSnapshots(entries: types.HistoryEntry[], snapshots: types.Snapshot[]): types.HistoryEntry[] {
  const merged = [...entries];
  for (const { id, names, created_at: time } of snapshots) {
    const place = merged.findIndex((entry) => Date.parse(entry.time) < Date.parse(time));
    const entry = { time, kind: "snapshot", event: id, detail: names.join(", ") };
    merged.splice(place < 0 ? merged.length : place, 0, entry);
  }
  return merged;
}

function subject(entry: types.HistoryEntry): ComponentChildren {
  if (entry.kind === "command")
    return entry.command ? <code>{entry.command}</code> : <span class="muted">Not shown</span>;
  if (entry.kind === "egress") return <code>{entry.target}</code>;
  return entry.event;
}

function outcome({ kind, allowed, exit_code, reason }: types.HistoryEntry): ComponentChildren {
  if (kind === "egress") return <Status value={allowed ? "allowed" : "refused"} />;
  if (kind !== "command") return null;
  if (reason) return <span class="status bad">{reason.replaceAll("_", " ")}</span>;
  if (typeof exit_code !== "number") return <Status value="started" />;
  return <span class={exit_code === 0 ? "status good" : "status bad"}>exit {exit_code}</span>;
}

function detail({ kind, rule, detail, user, duration_ms }: types.HistoryEntry): string | undefined {
  if (kind !== "command" || detail) return rule ?? detail;
  return typeof duration_ms === "number" ? `${duration(duration_ms)} as ${user}` : `as ${user}`;
}

export function Timeline({ id }: { id: string }): VNode {
  const query = useData(["history", id], (signal) => catchUp(id, signal), 2000);
  const [limit, setLimit] = useState(shownAtFirst);
  const saved = useData(["snapshots", id, "all"], (signal) => api.listSnapshots({ sandbox: id, limit: 1000, signal }));
  const entries = withSnapshots(newestFirst(query.data?.entries ?? []), saved.data?.snapshots ?? []);
  return (
    <>
      <h2>Timeline</h2>
      <Loaded query={query}>
        {() => (
          <Table
            rows={entries.slice(0, limit)}
            rowKey={(_, index) => entries.length - index}
            empty={<Empty title="Nothing yet">Commands, lifecycle events and egress decisions appear here.</Empty>}
            columns={[
              { title: "Time", cell: (entry) => <Time value={entry.time} exact /> },
              { title: "Kind", cell: (entry) => entry.kind },
              { title: "What", kind: "wide", cell: subject },
              { title: "Outcome", cell: outcome },
              { title: "Detail", kind: "wide", cell: detail },
            ]}
          />
        )}
      </Loaded>
      {entries.length > limit && (
        <div class="pager">
          <button type="button" onClick={() => setLimit(2 * limit)}>
            Show older entries
          </button>
        </div>
      )}
    </>
  );
}
