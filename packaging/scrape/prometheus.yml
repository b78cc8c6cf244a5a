# The agent's own metrics, which need no token.
scrape_configs:
  - job_name: perfns
    static_configs:
      - targets: ["127.0.0.1:9464"]
