# The metrics of the DaemonSet's agents, for a Prometheus in the cluster.
scrape_configs:
  - job_name: perfns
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
