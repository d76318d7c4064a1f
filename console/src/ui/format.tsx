import type { VNode } from "preact";
import { Link } from "wouter-preact";

export const none = "–";
export const mebibyte = 1 << 20;

export function count(value: number, digits = 0): string {
  return value.toLocaleString("en", { maximumFractionDigits: digits });
}

export function plural(value: number, one: string, several = `${one}s`): string {
  return `${count(value)} ${value === 1 ? one : several}`;
}

export function bytes(value: number): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  const scaled = value / 1024 ** power;
  return `${count(scaled, scaled < 100 ? 1 : 0)} ${units[power]}`;
}

export function duration(ms: number): string {
  if (ms < 1000) return `${count(ms, ms < 100 ? 1 : 0)} ms`;
  if (ms < 120_000) return `${count(ms / 1000, 1)} s`;
  if (ms < 7_200_000) return `${count(ms / 60_000)} min`;
  if (ms < 172_800_000) return `${count(ms / 3_600_000, 1)} h`;
  return `${count(ms / 86_400_000, 1)} days`;
}

export function size(shape: { vcpus?: number; memory_mib?: number }): string {
  if (!shape.vcpus || !shape.memory_mib) return none;
  return `${shape.vcpus} vCPU · ${bytes(shape.memory_mib * mebibyte)}`;
}

export function tenantName(path: string): string {
  return path || "(root)";
}

/** Turns one of the API's messages into a sentence. */
export function sentence(message: string): string {
  return message.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).replace(/[^.?!]$/, "$&.");
}

const endings: Record<string, string> = {
  timeout: "its timeout",
  unused: "its retention",
  oom: "a lack of memory",
  crashed: "a crash",
  host_died: "its host's death",
  shutdown: "hearth down",
};

/** Says who has ended a sandbox or, if that was Hearth itself, what. */
export function endedBy({ ended_by = "", reason = "" }: { ended_by?: string; reason?: string }): string {
  if (ended_by && ended_by !== "system") return ended_by;
  return endings[reason] ?? (reason.replaceAll("_", " ") || "Hearth");
}

const tones: Record<string, string[]> = {
  good: ["running", "ready", "delivered", "ok", "allowed", "open"],
  busy: ["paused", "building", "waiting", "pending", "draining", "closed"],
  bad: ["lost", "failed", "failing", "denied", "refused", "down", "revoked", "expired"],
};

export function Status({ value }: { value: string }): VNode {
  const tone = Object.keys(tones).find((each) => tones[each].includes(value)) ?? "";
  return <span class={`status ${tone}`}>{value}</span>;
}

export function Tenant({ path }: { path?: string }): VNode {
  return (
    <span class="clipped" title={path}>
      {tenantName(path ?? "")}
    </span>
  );
}

export function Owner({ name }: { name?: string }): VNode {
  return (
    <span class="clipped" title={name}>
      {name || none}
    </span>
  );
}

export function Chips({ values }: { values: string[] }): VNode {
  if (values.length === 0) return <span>{none}</span>;
  return (
    <span class="chips">
      {values.map((value) => (
        <code key={value} title={value}>
          {value}
        </code>
      ))}
    </span>
  );
}

export function pairs(record: Record<string, string>): string[] {
  return Object.entries(record).map((pair) => pair.join("="));
}

export function SandboxLink({ id }: { id: string }): VNode {
  return (
    <Link class="id" href={`/sandboxes/${encodeURIComponent(id)}`}>
      {id}
    </Link>
  );
}

export function BuildLink({ id }: { id: string }): VNode {
  return (
    <Link class="id" href={`/templates/builds/${encodeURIComponent(id)}`}>
      {id}
    </Link>
  );
}
