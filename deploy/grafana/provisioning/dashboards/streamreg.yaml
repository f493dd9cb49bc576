apiVersion: 1
providers:
  - name: streamreg
    type: file
    options:
      path: /etc/grafana/dashboards
