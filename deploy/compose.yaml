# docker compose -f deploy/compose.yaml up --build
name: oracle-sidecar

x-hardened: &hardened
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  sidecar:
    <<: *hardened
    build: ..
    ports: ["127.0.0.1:8787:8787"]
    volumes:
      - ./compose:/etc/oracle-sidecar:ro
      - consults:/var/lib/oracle-sidecar
    # The longest deadline, and 31 s more.
    stop_grace_period: 40s

  watcher:
    <<: *hardened
    build: ..
    command:
      - watch
      - /var/lib/oracle-sidecar/consults
      - --config=/etc/oracle-sidecar/sidecar.toml
      - --state=/var/lib/oracle-sidecar/watch
      - --listen=[::]:8789
    environment: { HEALTH_PORT: "8789" }
    ports: ["127.0.0.1:8789:8789"]
    volumes:
      - ./compose:/etc/oracle-sidecar:ro
      # Writable, since withdrawals are stored with the log.
      - consults:/var/lib/oracle-sidecar
    depends_on:
      sidecar: { condition: service_healthy }

  oracle:
    <<: *hardened
    build:
      context: ..
      args: { EXTRAS: demo }
    command: [demo, --oracle-only, --listen, "[::]:8788"]
    environment: { HEALTH_PORT: "8788" }
    tmpfs: [/tmp]
    ports: ["127.0.0.1:8788:8788"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro"]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./alertmanager:/etc/alertmanager:ro"]

  grafana:
    image: grafana/grafana:11.6.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/oracle-sidecar.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  consults:
