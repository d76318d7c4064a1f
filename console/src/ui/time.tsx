import { signal } from "@preact/signals";
import type { VNode } from "preact";
import type * as types from "#sdk/types";
import { none } from "./format";

const soonMs = 2 * 60_000;
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const clock = new Intl.DateTimeFormat("en", {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});

const ticks = signal(0);
setInterval(() => ticks.value++, 1000);

/** Has the component that calls it drawn again each second. */
export function msUntil(time: string): number {
  void ticks.value;
  return Date.parse(time) - Date.now();
}

function fromNow(time: string): string {
  const seconds = msUntil(time) / 1000;
  const distance = Math.abs(seconds);
  if (distance < 60) return seconds < 5 ? "just now" : relative.format(Math.floor(seconds), "second");
  if (distance < 3600) return relative.format(Math.round(seconds / 60), "minute");
  if (distance < 2 * 86_400) return relative.format(Math.round(seconds / 3600), "hour");
  return relative.format(Math.round(seconds / 86_400), "day");
}

export function staleImage(image: string, { since, error }: { since: string; error: string }): string {
  return `The image ${image} may be out of date. Its lookup has failed since ${clock.format(new Date(since))}: ${error}`;
}

/** A log gives exact times, and a list of things gives their age. */
export function Time({ value, exact }: { value?: string | null; exact?: boolean }): VNode {
  if (!value) return <span>{none}</span>;
  const time = new Date(value);
  return (
    <time dateTime={value} title={time.toString()}>
      {exact ? clock.format(time) : fromNow(value)}
    </time>
  );
}

export function expires(sandbox: types.Sandbox): boolean {
  return ["running", "paused"].includes(sandbox.state);
}

export function expiresSoon(sandbox: types.Sandbox): boolean {
  return expires(sandbox) && msUntil(sandbox.expires_at) < soonMs;
}

export function Expiry({ sandbox }: { sandbox: types.Sandbox }): VNode {
  if (!expires(sandbox)) return <Time value={sandbox.kept_until} />;
  return (
    <span class={expiresSoon(sandbox) ? "status busy" : undefined}>
      {msUntil(sandbox.expires_at) < 5000 ? "now" : <Time value={sandbox.expires_at} />}
    </span>
  );
}
