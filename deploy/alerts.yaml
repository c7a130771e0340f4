# Prometheus alert rules for one cluster, scraped as the job "tenure".
# docs/reference/monitoring.md says what to do about each.
groups:
  - name: tenure
    rules:
      - alert: TenureNodeDown
        expr: up{job="tenure"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: TenureNodeNotReady
        expr: tenure_ready == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready; its log says why."
      - alert: TenureShardWithoutLeader
        expr: max by (shard) (tenure_shard_leader) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} has no leader."
      - alert: TenureFrequentElections
        expr: max by (shard) (delta(tenure_shard_term[10m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} keeps electing."
      - alert: TenureReplicaBehind
        expr: tenure_replica_lag_entries > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.peer }} is behind on shard {{ $labels.shard }}."
      - alert: TenureSlowFlushes
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(tenure_flush_seconds_bucket[5m]))) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is slow."
      - alert: TenureDiskFilling
        expr: tenure_disk_free_bytes / tenure_disk_size_bytes < 0.15
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is filling up."
      - alert: TenureDiskFull
        expr: tenure_disk_nearly_full == 1
        labels: {severity: critical}
        annotations:
          summary: "Publishes are refused: the disk of {{ $labels.instance }} is nearly full."
      - alert: TenureBacklogAging
        expr: max by (stream, group) (tenure_group_oldest_ready_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Jobs of {{ $labels.stream }} are waiting for {{ $labels.group }}."
      - alert: TenureDeadLetters
        expr: sum by (stream, group) (tenure_group_records{state="dead"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has given up on jobs of {{ $labels.stream }}."
      - alert: TenureGroupsOmitted
        expr: max(tenure_groups_omitted) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} groups have no metrics, so their backlogs raise no alert."
      - alert: TenureOutboxStalled
        expr: max by (shard) (tenure_outbox_stalled_targets) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Hand-ons from shard {{ $labels.shard }} wait for a full or unreachable target."
      - alert: TenureMoveBlocked
        expr: max(tenure_moves{state="blocked"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} moves of replicas wait for a node that is down."
