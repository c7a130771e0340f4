rule_files: [../../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'tenure_shard_leader{shard="0", instance="a"}', values: 1 1 0 0 0 0 0}
      - {series: 'tenure_shard_leader{shard="0", instance="b"}', values: 0 0 1 1 0 0 0}
      - series: 'tenure_group_records{stream="s", group="g", shard="0", state="dead"}'
        values: 0 1 1 1 1 1 1
    alert_rule_test:
      - {eval_time: 3m, alertname: TenureShardWithoutLeader, exp_alerts: []}
      - eval_time: 5m
        alertname: TenureShardWithoutLeader
        exp_alerts:
          - exp_labels: {shard: "0", severity: critical}
            exp_annotations: {summary: Shard 0 has no leader.}
      - eval_time: 6m
        alertname: TenureDeadLetters
        exp_alerts:
          - exp_labels: {stream: s, group: g, severity: warning}
            exp_annotations: {summary: g has given up on jobs of s.}
  - interval: 1m
    input_series:
      # Shard 0 stays stalled through a change of leader. Shard 1 only has moments of it.
      - {series: 'tenure_outbox_stalled_targets{shard="0", instance="a"}', values: 0 1 1 stale}
      - {series: 'tenure_outbox_stalled_targets{shard="0", instance="b"}', values: _ _ _ 1 1 1 1 0}
      - {series: 'tenure_outbox_stalled_targets{shard="1", instance="a"}', values: 1 1 0 1 1 1 1 0}
    alert_rule_test:
      - {eval_time: 5m, alertname: TenureOutboxStalled, exp_alerts: []}
      - eval_time: 6m
        alertname: TenureOutboxStalled
        exp_alerts:
          - exp_labels: {shard: "0", severity: warning}
            exp_annotations: {summary: Hand-ons from shard 0 wait for a full or unreachable target.}
      - {eval_time: 7m, alertname: TenureOutboxStalled, exp_alerts: []}
  - interval: 5m
    input_series:
      - {series: 'tenure_groups_omitted{instance="a"}', values: 0 7 7 7 7}
    alert_rule_test:
      - eval_time: 20m
        alertname: TenureGroupsOmitted
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "7 groups have no metrics, so their backlogs raise no alert."}
  - interval: 5m
    input_series:
      - {series: 'tenure_moves{state="blocked", instance="a"}', values: 0 2 2 2 2 0}
      - {series: 'tenure_moves{state="running", instance="a"}', values: 2 0 0 0 0 2}
    alert_rule_test:
      - eval_time: 20m
        alertname: TenureMoveBlocked
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 2 moves of replicas wait for a node that is down.}
      - {eval_time: 25m, alertname: TenureMoveBlocked, exp_alerts: []}
