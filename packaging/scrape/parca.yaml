# Add this job to Parca's configuration. The agent serves only CPU profiles.
scrape_configs:
  - job_name: perfns
    scrape_interval: 15s
    # A profile is ready about two seconds after the period that it covers.
    scrape_timeout: 30s
    authorization: &token
      # Some releases of the discovery code send no type unless it is given.
      type: Bearer
      credentials_file: /etc/perfns/token
    # A target for each container. List every agent here.
    http_sd_configs:
      - url: http://127.0.0.1:9464/discovery
        refresh_interval: 15s
        authorization: *token
    profiling_config:
      pprof_config:
        process_cpu: { enabled: true, delta: true, path: /debug/pprof/profile }
        block: { enabled: false }
        goroutine: { enabled: false }
        memory: { enabled: false }
        mutex: { enabled: false }
