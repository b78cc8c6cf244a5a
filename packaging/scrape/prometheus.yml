# The agent's own metrics, which need no token. Keep the job that fits.
scrape_configs:
  - job_name: perfns
    static_configs:
      - targets: ["127.0.0.1:9464"]

  - job_name: perfns-kubernetes
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [perfns]
        selectors:
          - role: pod
            label: app.kubernetes.io/name=perfns
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: node
