# `docker compose up` in this folder, then open http://127.0.0.1:3000
name: streamreg

x-streamreg: &streamreg
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    topics:
      condition: service_completed_successfully

x-feeder: &feeder
  <<: *streamreg
  entrypoint: [sh, -c, 'python /feed.py "$$0" | streamreg replay - "kafka://kafka:9092/$$0" --rate 200']
  volumes: ["./compose/feed.py:/feed.py:ro"]

x-job: &job
  <<: *streamreg
  environment:
    # Without a token, /predict and /model refuse everyone.
    STREAMREG_TOKEN: ${STREAMREG_TOKEN:-}
  stop_grace_period: 1m
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9470/healthz')"]
    interval: 10s
    start_period: 2m

services:
  kafka:
    image: &kafka apache/kafka:4.1.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # Bounded by size alone, so that no event expires unread while the stack is stopped.
      KAFKA_LOG_RETENTION_MS: -1
      KAFKA_LOG_RETENTION_BYTES: 268435456
      KAFKA_LOG_SEGMENT_BYTES: 67108864
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 15s
      timeout: 30s
      start_period: 2m

  # A job refuses a topic that does not exist.
  topics:
    image: *kafka
    entrypoint: [sh, -ec]
    command:
      - >-
        for topic in deliveries clicks; do
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --create --if-not-exists --topic $$topic;
        done
    depends_on:
      kafka:
        condition: service_healthy

  feed-deliveries:
    <<: *feeder
    command: [deliveries]

  feed-clicks:
    <<: *feeder
    command: [clicks]

  deliveries:
    <<: *job
    ports: ["127.0.0.1:9470:9470"]
    volumes: ["./compose/deliveries.toml:/etc/streamreg/job.toml:ro", "deliveries:/var/lib/streamreg"]

  clicks:
    <<: *job
    ports: ["127.0.0.1:9471:9470"]
    volumes: ["./compose/clicks.toml:/etc/streamreg/job.toml:ro", "clicks:/var/lib/streamreg"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # There is no account, and so no password. Whoever reaches the port may look, and nobody may edit.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamreg.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/streamreg.json:/etc/grafana/dashboards/streamreg.json:ro
    depends_on: [prometheus]

volumes:
  kafka:
  deliveries:
  clicks:
  prometheus:
