# fewfix on one machine. docs/operations.md tells how to use it.
name: fewfix

x-settings: &settings
  FEWFIX_BROKERS: kafka:19092
  FEWFIX_DATABASE_URL: postgresql://fewfix@postgres:5432/fewfix
  FEWFIX_METRICS_HOST: 0.0.0.0
  FEWFIX_METRICS_PORT: "9400"

x-fewfix: &fewfix
  build: { context: ., dockerfile: deploy/Dockerfile }
  env_file: [{ path: .env, required: false }]
  environment: *settings
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 60s
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - |
        from http.client import HTTPConnection
        (probes := HTTPConnection("127.0.0.1:9400")).request("GET", "/readyz")
        raise SystemExit(probes.getresponse().status != 200)
    interval: 10s
    timeout: 5s
    start_period: 10m

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      CLUSTER_ID: ZmV3Zml4LWNvbXBvc2UtMQ
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: SERVICES
      KAFKA_LISTENERS: SERVICES://0.0.0.0:19092,HOST://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: SERVICES://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: SERVICES:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # A single node has no replica to fall back on, so it writes to disk every second.
      KAFKA_LOG_FLUSH_INTERVAL_MS: "1000"
      KAFKA_LOG_FLUSH_SCHEDULER_INTERVAL_MS: "1000"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_RETENTION_MINUTES: "5256000"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped
    stop_grace_period: 60s
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/19092"]
      interval: 5s
      timeout: 5s
      start_period: 2m

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: fewfix
      POSTGRES_PASSWORD: ${FEWFIX_DATABASE_PASSWORD:?put FEWFIX_DATABASE_PASSWORD into .env}
    volumes: ["postgres:/var/lib/postgresql"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=fewfix]
      interval: 5s
      timeout: 5s
      start_period: 1m

  worker:
    <<: *fewfix
    command: [worker]
    depends_on:
      kafka: { condition: service_healthy }

  web:
    <<: *fewfix
    command: [web]
    environment:
      <<: *settings
      FEWFIX_HTTP_HOST: 0.0.0.0
      FEWFIX_HTTP_PORT: "8003"
      FEWFIX_TOKEN: ${FEWFIX_TOKEN:?put FEWFIX_TOKEN into .env, such as one from openssl rand -hex 16}
    ports: ["127.0.0.1:8003:8003"]
    depends_on:
      worker: { condition: service_healthy }

  history-writer:
    <<: *fewfix
    command: [history-writer]
    depends_on:
      worker: { condition: service_healthy }
      postgres: { condition: service_healthy }

  mosquitto:
    profiles: [mqtt]
    image: eclipse-mosquitto:2.0
    ports: ["127.0.0.1:1883:1883"]
    volumes:
      - ./deploy/mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - mosquitto:/mosquitto/data
    restart: unless-stopped
    healthcheck:
      test: [CMD, mosquitto_sub, -h, 127.0.0.1, -p, "1883", -t, health, -E]
      interval: 10s
      timeout: 5s

  bridge:
    <<: *fewfix
    profiles: [mqtt]
    command: [bridge]
    environment:
      <<: *settings
      FEWFIX_MQTT_URL: mqtt://mosquitto:1883
    depends_on:
      worker: { condition: service_healthy }
      mosquitto: { condition: service_healthy }

volumes:
  kafka:
  postgres:
  mosquitto:
