apiVersion: 1
providers:
  - {name: Expunge, type: file, options: {path: /etc/grafana/dashboards}}
