# Scrapes a Beamhelm on the same host. The alert rules expect the job to be named beamhelm.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: beamhelm
    static_configs:
      - targets: ["127.0.0.1:8080"]
