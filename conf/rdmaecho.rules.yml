groups:
  - name: rdmaecho
    rules:
      - alert: RdmaPeerDown
        expr: rdmaecho_peer_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} gets no RDMA echo from {{ $labels.peer }}"
          description: "'rdmaechoctl peers' there gives the reason, and 'rdmaecho doctor {{ $labels.peer }}' the cause."

      # An outage is loss too, and has its own alert.
      - alert: RdmaPeerLoss
        expr: |
          rate(rdmaecho_peer_lost_total[5m]) / rate(rdmaecho_peer_sent_total[5m]) > 0.01
            and min_over_time(rdmaecho_peer_up[5m]) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the echoes from {{ $labels.instance }} to {{ $labels.peer }} are lost"
          description: "Check cables, switch drop counters, and the PFC and ECN settings."

      - alert: RdmaPeerFlapping
        expr: increase(rdmaecho_peer_downs_total[15m]) > 3
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.peer }} keeps going down, as seen from {{ $labels.instance }}"
          description: "'journalctl -u rdmaechod' there has a line with the reason for each time."

      # Set the threshold from what your fabric shows when it is well.
      - alert: RdmaPeerSlow
        expr: histogram_quantile(0.99, rate(rdmaecho_peer_rtt_seconds_bucket[5m])) > 0.005
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The p99 round trip from {{ $labels.instance }} to {{ $labels.peer }} is {{ $value | humanizeDuration }}"
          description: "Look for retransmissions, pause frames, or a host with no CPU to spare."

      - alert: RdmaProbeFailed
        expr: probe_rdma_failure == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The RDMA probe of {{ $labels.instance }} fails with {{ $labels.code }}"
          description: "Run 'rdmaecho doctor {{ $labels.instance }}' on the host that probes."

      # A port that was never cabled is no fault.
      - alert: RdmaPortDown
        expr: rdmaecho_port_up == 0 and max_over_time(rdmaecho_port_up[1d]) == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} port {{ $labels.port }} of {{ $labels.instance }} went down"
          description: "See 'rdma link' there, and check the cable."

      - alert: RdmaechoUnhealthy
        expr: rdmaecho_health > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "rdmaechod on {{ $labels.instance }} is degraded or not serving"
          description: "'rdmaechoctl health' there says why."

      - alert: RdmaechoAtLimit
        expr: rate(rdmaecho_rejects_total{reason=~".*-limit|memlock|no-descriptors|no-resources"}[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "rdmaechod on {{ $labels.instance }} refuses clients with {{ $labels.reason }}"
          description: "See 'rdmaechoctl status' there, and the limits in rdmaechod.conf."

      - alert: RdmaechoNotScraped
        expr: up{job=~"rdmaecho(-probe)?"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Job {{ $labels.job }} cannot scrape {{ $labels.instance }}"
          description: "This says nothing of the RDMA path. Check rdmaechod, metrics.listen and metrics.targets."
