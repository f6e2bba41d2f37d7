# See docs/deployment.md. The passwords and the data folder come from .env, and have no defaults.
name: expunge

x-settings: &settings
  EXPUNGE_DATABASE_URL: postgresql://expunge@postgres/expunge
  PGPASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
  EXPUNGE_BROKER_URL: redis://:${REDIS_PASSWORD:?Set it in .env, in letters and digits}@redis

x-data: &data
  type: bind
  source: ${EXPUNGE_DATA_ROOT:?Set it in .env, to the folder with your photos}
  target: /srv/data
  read_only: true

x-confined: &confined
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: *settings

# Workers get neither the signing key nor the journal.
x-worker: &worker
  <<: *confined
  build: {context: ., target: worker}
  restart: unless-stopped
  stop_grace_period: 2m
  volumes: [*data, "store:/srv/store"]
  depends_on:
    api: {condition: service_healthy}
    redis: {condition: service_healthy}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: expunge
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that initialises the database listens on its socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=expunge]
      interval: 5s
      retries: 12

  redis:
    image: redis:7
    restart: unless-stopped
    user: redis
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Set it in .env}
    # It holds nothing that must outlive it.
    command: [sh, -c, 'exec redis-server --save "" --requirepass "$$REDISCLI_AUTH"']
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

  migrate:
    <<: *confined
    build: {context: ., target: api}
    command:
      - sh
      - -ec
      - |
        expunge migrate
        test -s /srv/metrics/token || expunge token create --role operator --name Prometheus > /srv/metrics/token
        chmod 644 /srv/metrics/token
    volumes: ["metrics-token:/srv/metrics"]
    healthcheck: {disable: true}
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *confined
    build: {context: ., target: api}
    restart: unless-stopped
    environment:
      <<: *settings
      EXPUNGE_PUBLIC_URL: ${EXPUNGE_PUBLIC_URL:-}
      EXPUNGE_CONTROLLER: ${EXPUNGE_CONTROLLER:-}
      EXPUNGE_CONTROLLER_CONTACT: ${EXPUNGE_CONTROLLER_CONTACT:-}
      EXPUNGE_OIDC_ISSUER: ${EXPUNGE_OIDC_ISSUER:-}
      EXPUNGE_OIDC_CLIENT_ID: ${EXPUNGE_OIDC_CLIENT_ID:-}
      EXPUNGE_OIDC_CLIENT_SECRET: ${EXPUNGE_OIDC_CLIENT_SECRET:-}
      EXPUNGE_OIDC_ROLES: ${EXPUNGE_OIDC_ROLES:-}
      EXPUNGE_OIDC_GROUPS_CLAIM: ${EXPUNGE_OIDC_GROUPS_CLAIM:-}
      EXPUNGE_OIDC_SCOPES: ${EXPUNGE_OIDC_SCOPES:-}
    ports: ["127.0.0.1:8000:8000"]
    volumes: [*data, "home:/srv/home", "store:/srv/store", "journal:/srv/journal", "backups:/srv/backups"]
    depends_on:
      migrate: {condition: service_completed_successfully}

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    # With `count: 1`, Docker gives every replica the first GPU. So each replica sees all GPUs, and claims one by
    # locking a file in a shared volume.
    environment:
      <<: *settings
      EXPUNGE_GPU_LOCK_DIRECTORY: /srv/gpu-locks
    volumes: [*data, "store:/srv/store", "gpu-locks:/srv/gpu-locks"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "metrics-token:/srv/metrics:ro", "prometheus:/prometheus"]
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
    depends_on:
      migrate: {condition: service_completed_successfully}

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?Set it in .env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]
      interval: 10s
    depends_on:
      prometheus: {condition: service_healthy}

volumes:
  postgres: {}
  home: {}
  store: {}
  journal: {}
  backups: {}
  gpu-locks: {}
  metrics-token: {}
  prometheus: {}
  grafana: {}
