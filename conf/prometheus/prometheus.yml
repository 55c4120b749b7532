# A Prometheus that shares the guard's host, or its network namespace.
# The alerts expect the job to be called hermes-guard.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: hermes-guard
    static_configs:
      - targets: ["127.0.0.1:9644"]
