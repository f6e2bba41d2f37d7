global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: expunge
    authorization:
      credentials_file: /srv/metrics/token
    static_configs:
      - targets: ["api:8000"]
