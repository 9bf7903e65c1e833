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
      - alert: OstracaHotShard
        expr: |
          rate(ostraca_shard_steps_total[5m]) > 10000
          and rate(ostraca_shard_steps_total[5m]) > ignoring (shard) group_left
            1.8 * avg without (shard) (rate(ostraca_shard_steps_total[5m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has far more load on shard {{ $labels.shard }} than on others. HOTKEYS finds the keys."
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
