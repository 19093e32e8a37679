# The simulator, the service, Prometheus and Grafana:  docker compose -f deploy/compose.yaml up
# All four share the simulator's network namespace, so EPICS never leaves its loopback.
name: beamhelm

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-beamhelm: &beamhelm
  <<: *confined
  build: ..
  init: true
  read_only: true
  tmpfs: [/tmp]
  volumes: ["site:/site"]

x-epics: &epics
  EPICS_CA_AUTO_ADDR_LIST: "NO"
  EPICS_CA_ADDR_LIST: 127.0.0.1:15064 127.0.0.1:15066
  EPICS_CAS_INTF_ADDR_LIST: 127.0.0.1
  EPICS_CAS_AUTO_BEACON_ADDR_LIST: "NO"
  EPICS_CAS_BEACON_ADDR_LIST: 127.0.0.1

services:
  # Writes the example site once. HTTP must listen beyond loopback for its port to be published.
  site:
    <<: *beamhelm
    network_mode: none
    healthcheck: {disable: true}
    entrypoint: [sh, -ec]
    command:
      - |
        test -e beamhelm.toml && exit
        beamhelm init .
        sed -i '/^\[service\]/a http_host = "0.0.0.0"' beamhelm.toml

  simulator:
    <<: *beamhelm
    command: [sim]
    environment: {<<: *epics, EPICS_CAS_SERVER_PORT: "15064"}
    healthcheck: {disable: true}
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:9090:9090", "127.0.0.1:3000:3000"]
    depends_on:
      site: {condition: service_completed_successfully}

  service:
    <<: *beamhelm
    command: [run]
    environment: {<<: *epics, EPICS_CAS_SERVER_PORT: "15066"}
    network_mode: service:simulator
    stop_grace_period: 20s

  prometheus:
    <<: *confined
    image: prom/prometheus:v2.53.0
    network_mode: service:simulator
    volumes: ["./prometheus:/etc/prometheus:ro"]

  grafana:
    <<: *confined
    image: grafana/grafana:11.1.0
    network_mode: service:simulator
    environment:
      # Viewing only: there is no account, so there is no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/beamhelm.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  site:
