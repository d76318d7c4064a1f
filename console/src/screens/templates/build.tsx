import type { VNode } from "preact";
import { useMemo, useRef, useState } from "preact/hooks";
import type { ServerEvent } from "#sdk/events";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
import { cache, useData } from "../../api/data";
import { Follower, useFollower } from "../../api/live";
import { may } from "../../api/session";
import { Destructive, Opener } from "../../ui/buttons";
import { bytes, Chips, Status, sentence, size, tenantName } from "../../ui/format";
import { Facts, Page } from "../../ui/page";
import { Loaded } from "../../ui/states";
import { Time } from "../../ui/time";
import { TagDialog } from "./tags";

const parent = { href: "/templates/builds", title: "Builds" };
const flushMs = 100;
const endSlackPixels = 40;
// biome-ignore lint/suspicious/noControlCharactersInRegex: it removes a terminal's colours and cursor moves
const escapes = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** Appends lines in batches, since a layout for each of 20,000 lines would freeze the page. */
function appender(log: () => HTMLElement | null): (line: string) => void {
  let pending = "";
  function flush(): void {
    const element = log();
    if (!element) return;
    const atEnd = element.scrollHeight - element.scrollTop - element.clientHeight < endSlackPixels;
    const block = document.createElement("div");
    block.textContent = pending;
    pending = "";
    element.append(block);
    if (atEnd) element.scrollTop = element.scrollHeight;
  }
  return (line) => {
    if (!pending) setTimeout(flush, flushMs);
    pending += `${line.replace(escapes, "")}\n`;
  };
}

function Log({ id }: { id: string }): VNode {
  const element = useRef<HTMLPreElement>(null);
  const [failure, setFailure] = useState("");
  const follower = useMemo(() => {
    const append = appender(() => element.current);
    function receive({ name, data }: ServerEvent): boolean {
      if (name === "log") append((data as types.LogLine).text);
      if (name === "end") cache.setQueryData(["build", id], data);
      return name === "end";
    }
    return new Follower({
      open: (signal, lastID) => api.followBuild(id, { last_event_id: lastID, signal }),
      receive,
      fail: (error) => setFailure(`The log has stopped: ${error.message}`),
    });
  }, [id]);
  useFollower(follower);
  return (
    <>
      {failure && <p class="banner bad">{sentence(failure)}</p>}
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it */}
      <pre class="screen log" ref={element} role="log" aria-label="The build's log" tabIndex={0} />
    </>
  );
}

function BuildActions({ build }: { build: types.Build }): VNode | null {
  const { id, status, tenant, image } = build;
  if (status === "failed") return null;
  if (status === "ready")
    return image ? null : <Opener label="Tag" dialog={<TagDialog tenant={tenant} target={id} />} />;
  return (
    <Destructive label="Cancel the build" question="Cancel this build?" run={() => api.cancelBuild(id)}>
      It counts as failed, and moves no tag.
    </Destructive>
  );
}

function Details({ build }: { build: types.Build }): VNode {
  const facts = {
    For: build.image || <Chips values={build.names} />,
    Tenant: tenantName(build.tenant),
    Size: size(build),
    Stored: bytes(build.stored_bytes),
    Started: <Time value={build.created_at} />,
  };
  return (
    <>
      <Facts facts={facts} />
      {build.error && <p class="banner bad">{sentence(build.error)}</p>}
      <Log id={build.id} />
    </>
  );
}

export function BuildPage({ id }: { id: string }): VNode {
  const query = useData(["build", id], (signal) => api.getBuild(id, { signal }), 2000);
  const build = query.data;
  return (
    <Page
      title={id}
      parent={parent}
      badge={build && <Status value={build.status} />}
      actions={build && may("user") && <BuildActions build={build} />}
    >
      <Loaded query={query}>{(loaded) => <Details build={loaded} />}</Loaded>
    </Page>
  );
}
