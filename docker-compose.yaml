# Airflow with Celery workers, PostgreSQL, Redis and an S3-compatible store. See docs/deployment.md.
name: salvage

x-secrets: &secrets secrets:/secrets:ro

x-store: &store
  restart: unless-stopped
  depends_on:
    configure: {condition: service_completed_successfully}

x-airflow: &airflow
  build: .
  init: true
  restart: unless-stopped
  volumes:
    - *secrets
    - ./dags:/opt/salvage/dags:ro
    - ./deploy:/opt/salvage/deploy:ro
    - ./include:/opt/salvage/include:ro
  depends_on:
    initialize: {condition: service_completed_successfully}

# The checks of Airflow's parts each start Python, so they are slow and far apart.
x-airflow-check: &airflow-check {interval: 60s, timeout: 45s, retries: 3, start_period: 180s}
x-store-check: &store-check {interval: 5s, timeout: 5s, retries: 24}

services:
  configure:
    build: .
    command: [python, deploy/configure.py, /secrets]
    volumes: [secrets:/secrets]

  postgres:
    <<: *store
    image: postgres:15
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD_FILE: /secrets/postgres-password
    volumes: [*secrets, postgres:/var/lib/postgresql/data]
    healthcheck:
      <<: *store-check
      # By TCP, since the server that the first start runs for a moment listens on a socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, airflow]

  redis:
    <<: *store
    image: redis:8
    command: [redis-server, /secrets/redis.conf]
    volumes: [*secrets, redis:/data]
    healthcheck:
      <<: *store-check
      test: [CMD-SHELL, "REDISCLI_AUTH=$$(cat /secrets/redis-password) redis-cli ping | grep PONG"]

  s3:
    <<: *store
    image: chrislusf/seaweedfs:4.18
    entrypoint: [weed, server]
    command:
      - -dir=/data
      - -ip=127.0.0.1 # its other ports ask for no password, so they stay inside the container
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.config=/secrets/s3.json
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    ports: ["127.0.0.1:${S3_PORT:-8333}:8333"]
    volumes: [*secrets, s3:/data]
    stop_grace_period: 60s
    healthcheck:
      <<: *store-check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  initialize:
    <<: *airflow
    command: [python, deploy/initialize.py, /secrets]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
      s3: {condition: service_healthy}

  api-server:
    <<: *airflow
    command: [airflow, api-server]
    environment:
      # The login page's address is built from this, so behind a reverse proxy set BASE_URL to the public address.
      AIRFLOW__API__BASE_URL: ${BASE_URL:-http://127.0.0.1:${PORT:-8080}}
    ports: ["127.0.0.1:${PORT:-8080}:8080"]
    healthcheck:
      <<: *airflow-check
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/api/v2/version')"]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler]
    healthcheck:
      <<: *airflow-check
      test: [CMD-SHELL, airflow jobs check --local --job-type SchedulerJob]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck:
      <<: *airflow-check
      test: [CMD-SHELL, airflow jobs check --local --job-type DagProcessorJob]

  triggerer:
    <<: *airflow
    command: [airflow, triggerer]
    healthcheck:
      <<: *airflow-check
      test: [CMD-SHELL, airflow jobs check --local --job-type TriggererJob]

  worker:
    <<: *airflow
    command: [airflow, celery, worker]
    deploy: {replicas: 2}
    stop_grace_period: 5m # a worker finishes its tasks before it stops
    depends_on:
      api-server: {condition: service_healthy}
    healthcheck:
      <<: *airflow-check
      test:
        - CMD-SHELL
        - celery --app airflow.providers.celery.executors.celery_executor.app inspect ping --timeout 20
          --destination "celery@$$HOSTNAME"

volumes:
  secrets:
  postgres:
  redis:
  s3:
