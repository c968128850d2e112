# Prometheus alert rules, for one cluster to a job. monitoring.md says what to do about each.
groups:
  - name: heatsink
    rules:
      - alert: HeatsinkPartitionUnavailable
        # A node's own view, so that it also fires when there is no controller.
        expr: sum by (job) (heatsink_raft_replicas{role="leaderless"}) > 0 or max by (job) (heatsink_cluster_unavailable_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A partition has no leader, so its keys can be neither read nor written.

      - alert: HeatsinkNoController
        expr: max by (job) (heatsink_controller_reachable) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No node reaches a controller, so nothing is repaired or remedied.

      - alert: HeatsinkUnderReplicated
        expr: max by (job) (heatsink_cluster_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions lack a live replica."

      - alert: HeatsinkTooFewNodes
        # With fewer members than replicas, partitions that have a replica on each do not count as under-replicated.
        expr: max by (job) (heatsink_cluster_replication_factor) > max by (job) (heatsink_cluster_nodes{state="live"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Each partition should have {{ $value }} replicas, and fewer nodes are live."

      - alert: HeatsinkReplicasQuarantined
        expr: heatsink_raft_quarantined_replicas > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} was rolled back or differs from its peers, and cannot be rebuilt yet."

      - alert: HeatsinkClockOff
        expr: abs(heatsink_clock_offset_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The wall clock of {{ $labels.instance }} is {{ $value | humanizeDuration }} from the cluster's time."

      - alert: HeatsinkDiskFilling
        expr: heatsink_disk_free_bytes / heatsink_disk_size_bytes < 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} has {{ $value | humanizePercentage }} free."

      - alert: HeatsinkDiskStalled
        expr: max_over_time(heatsink_disk_stall_seconds[2m]) > 2
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} has finished no write for {{ $value | humanizeDuration }}."

      - alert: HeatsinkDiskSlow
        expr: histogram_quantile(0.99, rate(heatsink_raft_log_sync_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One sync in a hundred takes {{ $value | humanizeDuration }} or more on {{ $labels.instance }}."

      - alert: HeatsinkCallsSlow
        # Scans and transactions are left out, since their time depends on their size.
        expr: histogram_quantile(0.99, sum by (job, le) (rate(heatsink_request_duration_seconds_bucket{kind!~"scan|txn|read_txn"}[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One call in a hundred takes {{ $value | humanizeDuration }} or more inside the nodes."

      - alert: HeatsinkNodeStalling
        # Calls wait for a paused node before it begins to time them, so HeatsinkCallsSlow can miss this.
        expr: histogram_quantile(0.99, rate(heatsink_scheduling_stall_seconds_bucket[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps being paused, for about {{ $value | humanizeDuration }}."

      - alert: HeatsinkPeerSlow
        # Raise the bound if your nodes are far apart.
        expr: histogram_quantile(0.9, sum by (job, peer, le) (rate(heatsink_peer_round_trip_seconds_bucket[5m]))) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.peer }} takes {{ $value | humanizeDuration }} or more to answer one ping in ten."

      - alert: HeatsinkBackupStale
        # This suits a daily backup. Remove "> 0" to be told of a cluster that has never had one, too.
        expr: time() - (max by (job) (heatsink_cluster_last_backup_timestamp_seconds) > 0) > 26 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The last backup is {{ $value | humanizeDuration }} old."

      - alert: HeatsinkRefusingCalls
        expr: sum by (job) (rate(heatsink_requests_total{code="throttled"}[5m])) / sum by (job) (rate(heatsink_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Limits or throttles refuse {{ $value | humanizePercentage }} of all operations."

      - alert: HeatsinkLoadUneven
        # Heat alone is no reason to wake anyone. Heat that the remedies have not spread may be.
        expr: max by (job) (heatsink_cluster_load_imbalance_ratio) > 2 and max by (job) (heatsink_cluster_operations_per_second) > 5000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The busiest node has {{ $value | printf "%.1f" }} times the mean load.'

      - alert: HeatsinkTokenExpiring
        expr: min by (job, token) (heatsink_token_expiry_timestamp_seconds) - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The token {{ $labels.token }} runs out in {{ $value | humanizeDuration }}."

      - alert: HeatsinkStillOpen
        expr: heatsink_tls_mode{mode="allow"} == 1 or heatsink_tls_mode{mode="prefer"} == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has certificates, but still takes callers without TLS or a token."

      - alert: HeatsinkCertificateExpiring
        expr: heatsink_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} runs out in {{ $value | humanizeDuration }}."
