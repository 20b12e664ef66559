# Keeps the log on three NATS servers:
#   docker compose -f docker-compose.yml -f docker-compose.nats.yml up --wait

x-nats: &nats
  image: ${NATS_IMAGE:-nats:2.15-alpine}
  entrypoint: [nats-server]
  command: [--config, /etc/nats/cluster.conf, --http_port, "8222"]
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
    interval: 5s
    start_period: 60s
  expose: [4222, 6222, 8222]
  networks: [inner]

x-nats-environment: &nats-environment
  NATS_LISTEN: 0.0.0.0:4222
  NATS_ROUTE_LISTEN: 0.0.0.0:6222
  NATS_STORE_DIR: /data
  # NATS reads these as config, where 12e3 is a number. Between quotes they are text.
  NATS_PASSWORD: '"${NATS_PASSWORD:?give letters and digits, as from openssl rand -hex 16}"'
  NATS_ROUTE_PASSWORD: '"${NATS_ROUTE_PASSWORD:?give letters and digits, as for NATS_PASSWORD}"'
  NATS_ROUTES: >-
    ["nats://route:${NATS_ROUTE_PASSWORD}@nats-0:6222",
    "nats://route:${NATS_ROUTE_PASSWORD}@nats-1:6222",
    "nats://route:${NATS_ROUTE_PASSWORD}@nats-2:6222"]

services:
  nats-0:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-0}
    volumes: ["./nats:/etc/nats:ro", "nats-0:/data"]

  nats-1:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-1}
    volumes: ["./nats:/etc/nats:ro", "nats-1:/data"]

  nats-2:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-2}
    volumes: ["./nats:/etc/nats:ro", "nats-2:/data"]

  proxy:
    depends_on:
      nats-0: {condition: service_healthy}
      nats-1: {condition: service_healthy}
      nats-2: {condition: service_healthy}
    environment:
      PUBSUB_SGX_LOG: nats://nats-0:4222,nats://nats-1:4222,nats://nats-2:4222
      PUBSUB_SGX_LOG_USER: pubsub-sgx
      PUBSUB_SGX_LOG_PASSWORD: ${NATS_PASSWORD}

volumes:
  nats-0:
  nats-1:
  nats-2:
