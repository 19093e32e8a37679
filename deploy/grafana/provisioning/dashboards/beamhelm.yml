apiVersion: 1
providers:
  - name: beamhelm
    type: file
    options:
      path: /etc/grafana/dashboards
