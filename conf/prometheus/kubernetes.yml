# A Prometheus in the cluster. It finds the pods of conf/kubernetes by the name of their admin port,
# ready or not. Its service account must be allowed to get, list and watch pods.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: hermes-guard
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: guard-admin
        action: keep
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: instance
