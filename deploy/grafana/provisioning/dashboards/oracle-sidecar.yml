apiVersion: 1
providers:
  - name: oracle-sidecar
    type: file
    options:
      path: /etc/grafana/dashboards
