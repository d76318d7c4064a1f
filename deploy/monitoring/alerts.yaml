groups:
  - name: hearth
    rules:
      - alert: HearthNodeDown
        expr: up{job="hearth"} == 0
        for: 2m
        annotations:
          summary: A node does not answer its scrape.
      - alert: HearthCreatesFailing
        expr: >-
          sum(rate(hearth_creates_total{result=~"unavailable|no_capacity|disk_full|start_failed|internal"}[5m]))
          / sum(rate(hearth_creates_total[5m])) > 0.01
        for: 5m
        annotations:
          summary: More than 1% of creates fail through no fault of their callers.
      - alert: HearthClaimsSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(hearth_create_phase_seconds_bucket{phase="claim"}[5m]))) > 0.05
        for: 10m
        annotations:
          summary: Postgres is slow to commit claims.
      - alert: HearthPoolRunningDry
        expr: sum(rate(hearth_pool_misses_total[10m])) > 0.1 * sum(rate(hearth_pool_hits_total[10m]))
        for: 10m
        annotations:
          summary: Creates often find no warm sandbox.
      - alert: HearthTemplateFailing
        expr: increase(hearth_pool_failures_total[10m]) > 5
        for: 0m
        annotations:
          summary: A template's warm sandboxes fail to start, or die.
      - alert: HearthHostFull
        expr: hearth_host_free_mib < 1024
        for: 10m
        annotations:
          summary: A host has little room left.
      - alert: HearthHostDiskFull
        expr: hearth_host_closed == 1
        for: 1m
        annotations:
          summary: A host takes no new sandboxes because its disk is nearly full.
      - alert: HearthSandboxesCrashing
        expr: increase(hearth_sandboxes_lost_total{reason="crashed"}[10m]) > 0
        for: 0m
        annotations:
          summary: Sandboxes have died for a reason other than their own memory limit.
      - alert: HearthRecordsDropped
        expr: >-
          increase(hearth_host_records_dropped_total[10m]) > 0
          or increase(hearth_api_records_dropped_total[10m]) > 0
        for: 0m
        annotations:
          summary: Audit or egress records were dropped because the database could not take them.
