# Runs the roles in SCONE's enclaves, with its attestation services. It has never been started:
# docs/how-to/scone.md says what was tested instead, and gives the steps that come before
#   docker compose -f docker-compose.yml -f docker-compose.scone.yml up --wait
#
# An enclave gets its command, variables and keys from the session, and ignores those of this host.

x-enclave: &enclave
  build: !reset null
  devices: [/dev/sgx_enclave]
  group_add: ["${SGX_GID:?give the group of /dev/sgx_enclave, as from stat -c %g}"]

x-attestation: &attestation
  SCONE_CAS_ADDR: cas:18765
  SCONE_LAS_ADDR: las:18766

services:
  keys: !reset null

  las:
    image: registry.scontain.com/scone.cloud/las:${SCONE_TAG:?give the version of SCONE}
    restart: unless-stopped
    devices: [/dev/sgx_enclave, /dev/sgx_provision]
    networks: [default, inner]

  cas:
    image: registry.scontain.com/scone.cloud/cas:${SCONE_TAG}
    command: [cas, -c, /etc/cas/cas.toml]
    restart: unless-stopped
    depends_on: [las]
    environment: {SCONE_MODE: hw, SCONE_LAS_ADDR: "las:18766"}
    devices: [/dev/sgx_enclave]
    volumes: ["./scone/cas.toml:/etc/cas/cas.toml:ro", "cas:/var/lib/cas"]
    ports: ["${CAS_LISTEN:-127.0.0.1:8081}:8081"]
    networks: [default, inner]

  matcher-0:
    <<: *enclave
    image: pubsub-sgx-matcher-scone
    depends_on: !override [cas, las]
    environment:
      <<: *attestation
      SCONE_CONFIG_ID: ${SCONE_SESSION:?give the name of the session}/matcher-0
    volumes: !reset []

  matcher-1:
    <<: *enclave
    image: pubsub-sgx-matcher-scone
    depends_on: !override [cas, las]
    environment:
      <<: *attestation
      SCONE_CONFIG_ID: ${SCONE_SESSION}/matcher-1
    volumes: !reset []

  proxy:
    <<: *enclave
    image: pubsub-sgx-proxy-scone
    depends_on: !override [cas, las, matcher-0, matcher-1]
    environment: !override
      <<: *attestation
      SCONE_CONFIG_ID: ${SCONE_SESSION}/proxy
    volumes: !override ["sealed:/var/lib/pubsub-sgx"]

  pipeline:
    <<: *enclave
    image: pubsub-sgx-pipeline-scone
    environment: !override
      <<: *attestation
      SCONE_CONFIG_ID: ${PIPELINE_SESSION:-pipeline}/pipeline
    volumes: !override ["sealed-pipeline:/var/lib/pubsub-sgx"]

volumes:
  cas:
  sealed:
  sealed-pipeline:
