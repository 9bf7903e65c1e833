# Prometheus alert rules. They expect the scrape job to be named ostraca.
groups:
  - name: ostraca
    rules:
      - alert: OstracaDown
        expr: up{job="ostraca"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
      - alert: OstracaRestarted
        expr: resets(ostraca_uptime_seconds[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has restarted more than twice in half an hour."
      - alert: OstracaLogNotWritten
        expr: ostraca_aof_write_ok == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its AOF, and refuses writes."
      - alert: OstracaSnapshotFailing
        expr: ostraca_last_save_ok == 0 or ostraca_aof_rewrite_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write a snapshot."
      - alert: OstracaOutOfMemory
        expr: rate(ostraca_error_replies_total{code="OOM"}[5m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes at maxmemory."
      - alert: OstracaTierFailing
        expr: ostraca_tier_ok == 0 or increase(ostraca_tier_write_errors_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its disk tier, so it holds less. Its server log has the cause."
      - alert: OstracaTierLosingValues
        expr: increase(ostraca_tier_read_errors_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read values from its disk tier, which also fails snapshots and full syncs."
      - alert: OstracaClientsNearLimit
        expr: ostraca_clients / ostraca_max_clients > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near maxclients."
      - alert: OstracaRejectingConnections
        expr: rate(ostraca_rejected_connections_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns connections away."
      - alert: OstracaEvictingWhatIsNeeded
        expr: |
          rate(ostraca_keyspace_misses_total[15m]) > rate(ostraca_keyspace_hits_total[15m])
          and rate(ostraca_evicted_keys_total[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} misses most reads while it evicts. It may need more memory."
      - alert: OstracaSlowCommands
        expr: histogram_quantile(0.99, sum without (command) (rate(ostraca_command_duration_seconds_bucket[5m]))) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes over 10 ms for one command in a hundred."
      - alert: OstracaSlowlogGrowing
        expr: rate(ostraca_slow_commands_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has more than one slow command a second. SLOWLOG names them."
      - alert: OstracaHotShard
        expr: |
          rate(ostraca_shard_busy_seconds_total[5m]) > 0.3
          and rate(ostraca_shard_busy_seconds_total[5m]) > ignoring (shard) group_left
            1.8 * avg without (shard) (rate(ostraca_shard_busy_seconds_total[5m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has far more load on shard {{ $labels.shard }} than on others. HOTKEYS finds the keys."
      - alert: OstracaWorkersSaturated
        expr: avg without (worker) (rate(ostraca_worker_busy_seconds_total[5m])) > 0.85
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has nearly used up its cores."
      - alert: OstracaSlowDisk
        expr: ostraca_aof_unsynced_seconds > 5 or increase(ostraca_aof_delayed_fsyncs_total[5m]) > 2
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} syncs its AOF late, so a power cut would lose more than a second of writes."
      - alert: OstracaPrimaryLinkDown
        expr: ostraca_primary_link_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not in step with its primary."
      - alert: OstracaReplicaEmptied
        expr: ostraca_replica_emptied == 1 and ostraca_loading == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} dropped its data for a full sync that failed, and cannot be promoted."
      - alert: OstracaReplicaLagging
        expr: ostraca_replication_lag_seconds > 10 or ostraca_replication_lag_bytes > 64 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a replica that is far behind."
      - alert: OstracaFullSyncsRepeating
        expr: increase(ostraca_full_syncs_total[30m]) > 3 + ostraca_replicas
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gives one full sync after another. Its server log has the reasons."
      - alert: OstracaReplicaDiffers
        expr: increase(ostraca_replication_errors_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} failed a command of its primary, so its data may differ."
      - alert: OstracaReplicaRefused
        expr: increase(ostraca_replication_refusals_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has data that a Redis or Valkey replica cannot hold."
      - alert: OstracaClosingClients
        expr: increase(ostraca_clients_closed_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} closes clients at the {{ $labels.limit }} limit. Its server log names them."
      - alert: OstracaFailedLogins
        expr: increase(ostraca_failed_logins_total[10m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses logins. ACL LOG names the users."
      - alert: OstracaCertificateExpiring
        expr: ostraca_tls_certificate_validity_seconds < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a {{ $labels.certificate }} certificate that expires within two weeks."
      - alert: OstracaCacheFillsTooSlow
        expr: rate(ostraca_cache_busy_answers_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} answers CACHE.GET with neither a value nor a lease, so the database behind it may be slow."
      - alert: OstracaClusterDown
        expr: ostraca_cluster_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} takes its cluster to be down, and refuses keys."
      - alert: OstracaClusterNodeFailing
        expr: ostraca_cluster_failing_nodes > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach some node. CLUSTER NODES says which."
      - alert: OstracaClusterShardUncovered
        expr: ostraca_cluster_own_slots > 0 and ostraca_replicas == 0 and max_over_time(ostraca_replicas[1d]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost its last replica, so nothing could replace it."
      - alert: OstracaClusterSlotLeftOpen
        expr: ostraca_cluster_open_slots > 0 and changes(ostraca_cluster_own_slots[30m]) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a slot half moved. redis-cli --cluster fix ends that."
