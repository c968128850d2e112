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
