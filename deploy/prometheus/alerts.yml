# These are alerting rules for Prometheus. The first rule assumes that the scrape job is named ruvio.
groups:
  - name: ruvio
    rules:
      - alert: RuvioUnreachable
        expr: up{job="ruvio"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
      - alert: RuvioShardStuck
        expr: ruvio_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} does not answer."
      - alert: RuvioNotReady
        expr: ruvio_ready == 0 and ruvio_up == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is still recovering, copying its primary's data, or waiting for a role from the coordinators."
      - alert: RuvioLogNotWritable
        expr: ruvio_wal_write_error == 1
        labels: { severity: critical }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} has a full or failed disk. INFO has the cause."
      - alert: RuvioSlowSyncs
        expr: histogram_quantile(0.99, rate(ruvio_wal_sync_duration_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} waits over half a second for syncs, which holds writers up."
      - alert: RuvioCheckpointsFailing
        expr: ruvio_checkpoint_error == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} cannot take a snapshot, so its log keeps growing."
      - alert: RuvioDataDamaged
        expr: ruvio_damaged_files > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has a damaged file, and may not start again. Its log says why it has not mended the file. Do not restart it until SAVE succeeds."
      - alert: RuvioDamageFound
        expr: increase(ruvio_damaged_files_found_total[1h]) > 0 and ruvio_damaged_files == 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has found a damaged file, which has been replaced since. Check its disk."
      - alert: RuvioMemoryNearlyFull
        expr: ruvio_charged_memory_bytes / ruvio_memory_budget_bytes > 0.9 unless ruvio_evicted_keys_total > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is near its memory budget, and evicts nothing."
      - alert: RuvioConnectionsRefused
        expr: increase(ruvio_rejected_connections_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} turns connections away."
      - alert: RuvioClientsEvicted
        expr: increase(ruvio_evicted_clients_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} closes connections for the size of their buffers."
      - alert: RuvioConsumerLost
        expr: ruvio_consumer_lost == 1
        labels: { severity: critical }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} has dropped log that the consumer {{ $labels.consumer }} needed."
      - alert: RuvioConsumerBehind
        expr: ruvio_consumer_lag_bytes > 2 ^ 31
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} holds over 2 GiB of log for the consumer {{ $labels.consumer }}."
      - alert: RuvioBackupTooOld
        expr: max by (job, instance, backup) (ruvio_backup_age_seconds) > 300
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The backup {{ $labels.backup }} may lack the last {{ $value | humanizeDuration }} of writes to {{ $labels.instance }}."
      - alert: RuvioReplicaLinkDown
        expr: ruvio_primary_link_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is not following its primary. INFO has the cause."
      - alert: RuvioReplicaBehind
        expr: ruvio_replica_lag_records > 100000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is far ahead of its replica {{ $labels.replica }}."
      - alert: RuvioGroupHasNoPrimary
        expr: max by (job, group) (ruvio_coordinator_group_has_primary and on (job, instance) ruvio_coordinator_has_leader == 1) == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The group {{ $labels.group }} has no primary. INFO on the coordinators' leader has the cause."
      - alert: RuvioGroupDegraded
        expr: max by (job, group) (ruvio_coordinator_group_state{state="degraded"} and on (job, instance) ruvio_coordinator_is_leader == 1) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The group {{ $labels.group }} serves, but may not survive another fault. INFO on the coordinators' leader has the cause."
      - alert: RuvioCoordinatorHasNoLeader
        expr: ruvio_coordinator_has_leader == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The coordinator {{ $labels.instance }} is in touch with no leader. Without a leader, no primary is replaced."
