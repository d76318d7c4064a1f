import type { VNode } from "preact";
import { Link } from "wouter-preact";
import type * as types from "#sdk/types";
import { api } from "../api/client";
import { useData } from "../api/data";
import { may } from "../api/session";
import { Opener } from "../ui/buttons";
import { Chart } from "../ui/chart";
import { count, duration, none, size, Tenant } from "../ui/format";
import { Card, Page } from "../ui/page";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/table";
import { CreateDialog } from "./create";
import { Problems } from "./problems";
import { SizeButton } from "./templates/pools";

function Figure({ label, value, note }: { label: string; value: string; note: VNode | string }): VNode {
  return (
    <section class="card figure" aria-label={label}>
      <h2>{label}</h2>
      <strong>{value}</strong>
      <span class="muted">{note}</span>
    </section>
  );
}

function Figures({ overview }: { overview: types.Overview }): VNode {
  const { started, warm, failed, p50_ms, p90_ms } = overview.creates;
  const { running = 0, paused = 0, suspended = 0 } = overview.sandboxes;
  const asleep = (
    <Link href="/sandboxes">
      {count(paused)} paused, {count(suspended)} suspended
    </Link>
  );
  return (
    <div class="figures">
      <Figure label="Create p50" value={started ? duration(p50_ms) : none} note={`${count(started)} started`} />
      <Figure label="Create p90" value={started ? duration(p90_ms) : none} note={`${count(failed)} failed`} />
      <Figure
        label="Warm hit rate"
        value={started ? `${count((100 * warm) / started)}%` : none}
        note={`${count(warm)} from a pool`}
      />
      <Figure label="Running" value={count(running)} note={asleep} />
    </div>
  );
}

function Charts({ overview }: { overview: types.Overview }): VNode {
  const { intervals, creates } = overview;
  if (creates.started === 0) {
    return (
      <Empty title="No creates in the last 15 minutes">
        Create a sandbox here or with <code>hearth run -- echo hi</code>, and its latency appears within seconds.
      </Empty>
    );
  }
  const times = intervals.map((each) => each.time);
  const latency = {
    p50: intervals.map((each) => (each.started ? each.p50_ms : null)),
    p90: intervals.map((each) => (each.started ? each.p90_ms : null)),
  };
  const sources = {
    Warm: intervals.map((each) => each.warm),
    "Not warm": intervals.map((each) => each.started - each.warm),
  };
  return (
    <div class="columns">
      <Card title="Create latency">
        <Chart label="Latency over time" times={times} series={latency} format={duration} leastTop={5} />
      </Card>
      <Card title="Creates in each 30 seconds">
        <Chart label="Creates over time" times={times} series={sources} format={(n) => count(n)} leastTop={5} />
      </Card>
    </div>
  );
}

function Demand({ pools }: { pools: types.PoolDemand[] }): VNode {
  return (
    <Table
      rows={pools}
      rowKey={(_, index) => index}
      empty={<Empty title="No pools">An operator can add one under Templates, so that creates start warm.</Empty>}
      columns={[
        { title: "Template", kind: "wide", cell: (pool) => pool.template },
        { title: "Tenant", cell: (pool) => <Tenant path={pool.tenant} /> },
        { title: "Size", cell: size },
        { title: "Each host keeps", cell: (pool) => (pool.max ? `${pool.min} to ${pool.max}` : "no pool") },
        { title: "Ready", kind: "number", cell: (pool) => count(pool.ready) },
        { title: "Creates", kind: "number", cell: (pool) => count(pool.creates) },
        { title: "Missed", kind: "number", cell: (pool) => count(pool.misses) },
        may("operator") && {
          title: "Actions",
          kind: "actions",
          cell: (pool) => !pool.unnamed && <SizeButton pool={pool} />,
        },
      ]}
    />
  );
}

export function Overview(): VNode {
  const query = useData(["overview"], (signal) => api.getOverview({ signal }), 2000);
  return (
    <Page
      title="Overview"
      badge={<span class="muted">The last 15 minutes on this API node</span>}
      actions={may("member") && <Opener label="Create a sandbox" dialog={<CreateDialog />} primary />}
    >
      <Loaded query={query}>
        {(overview) => (
          <>
            <Figures overview={overview} />
            <Problems overview={overview} />
            <Charts overview={overview} />
            <h2>Pools against demand</h2>
            <Demand pools={overview.pools} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
