# An example for Prometheus: merge it into yours, with your hosts in place of these.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rdmaecho.rules.yml

scrape_configs:
  # Each daemon's own counters and its watched peers. The rules expect this job's name.
  - job_name: rdmaecho
    static_configs:
      - targets: ["192.0.2.1:9507", "192.0.2.2:9507"]

  # Optional: a new connection at each scrape, from one daemon to each of these targets.
  - job_name: rdmaecho-probe
    metrics_path: /probe
    params:
      module: [send]
    static_configs:
      - targets: ["192.0.2.1"]
    relabel_configs:
      - source_labels: [__address__]
        target_label: __param_target
      - source_labels: [__param_target]
        target_label: instance
      - target_label: __address__
        replacement: "192.0.2.2:9507" # the daemon that probes
