# A proxy and two matchers, outside any enclave: docker compose up --wait
# docs/how-to/containers.md describes this file and its overlays.

name: pubsub-sgx

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-build: &build
  context: .
  dockerfile: docker/Dockerfile
  args: [BASE]

x-matcher: &matcher
  <<: *confined
  image: pubsub-sgx-matcher
  pull_policy: never # It is built here.
  restart: unless-stopped
  depends_on:
    keys: {condition: service_completed_successfully}
  volumes: ["link:/run/pubsub-sgx/keys:ro"]
  networks: [inner]

services:
  # Fills an empty volume. The other roles get copies of what they need, and cannot read the rest.
  keys:
    <<: *confined
    image: pubsub-sgx-proxy
    pull_policy: never
    entrypoint: [sh, -ec]
    command:
      - |
        pubsub-sgx init
        cd /var/lib/pubsub-sgx
        cp keys/link-trust.pem keys/link-matcher.pem /run/pubsub-sgx/keys
        cp ca.pem /run/pubsub-sgx/trust
    volumes:
      - broker:/var/lib/pubsub-sgx
      - link:/run/pubsub-sgx/keys
      - trust:/run/pubsub-sgx/trust
    network_mode: none
    healthcheck: {disable: true}

  matcher-0:
    <<: *matcher
    build: {<<: *build, target: matcher}

  matcher-1: *matcher

  proxy:
    <<: *confined
    image: pubsub-sgx-proxy
    pull_policy: never
    build: {<<: *build, target: proxy}
    restart: unless-stopped
    depends_on:
      keys: {condition: service_completed_successfully}
      matcher-0: {condition: service_started}
      matcher-1: {condition: service_started}
    environment:
      PUBSUB_SGX_MATCHER_ADDRESSES: matcher-0:9443,matcher-1:9443
      PUBSUB_SGX_SERVER_NAMES: proxy,${BROKER_NAMES:-}
    volumes: ["broker:/var/lib/pubsub-sgx"]
    ports: ["${BROKER_LISTEN:-127.0.0.1:8443}:8443"]
    networks: [default, inner]

  # An ordinary client: docker compose --profile pipeline up --wait
  pipeline: &pipeline
    <<: *confined
    profiles: [pipeline]
    image: pubsub-sgx-pipeline
    pull_policy: never
    build: {<<: *build, target: pipeline}
    restart: unless-stopped
    depends_on:
      proxy: {condition: service_healthy}
    environment:
      PUBSUB_SGX_URL: https://proxy:8443
      PUBSUB_SGX_CA: /run/pubsub-sgx/trust/ca.pem
      PUBSUB_SGX_TOKEN: ${PIPELINE_TOKEN:-}
    volumes:
      - ${PIPELINE_FILE:-./pipelines/examples/vessel-arrivals.toml}:/run/pubsub-sgx/pipeline.toml:ro
      - trust:/run/pubsub-sgx/trust:ro
      - pipeline:/var/lib/pubsub-sgx

  # A folder of them, each with its own number of workers: docker compose --profile pipelines up --wait
  pipelines:
    <<: *pipeline
    profiles: [pipelines]
    command: [pipeline, up, /run/pubsub-sgx/pipelines, --state, /var/lib/pubsub-sgx, --metrics-listen, "0.0.0.0:9464"]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python3, -S, /usr/local/lib/health.py, pipelines, /var/lib/pubsub-sgx]
    volumes:
      - ${PIPELINE_FOLDER:-./pipelines/examples/flight-stages}:/run/pubsub-sgx/pipelines:ro
      - trust:/run/pubsub-sgx/trust:ro
      - pipelines:/var/lib/pubsub-sgx

volumes:
  broker:
  link:
  trust:
  pipeline:
  pipelines:

networks:
  inner: {internal: true}
