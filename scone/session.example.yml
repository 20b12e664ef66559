# What `pubsub-sgx enclave session acme/broker` writes, with made-up measurements and without the
# owner's public keys. It is for reading: write your own, as docs/how-to/scone.md describes.

name: "acme/broker"
version: "0.3.10"
access_policy:
  read:
  - "CREATOR"
  update:
  - "CREATOR"
  create_sessions:
  - "NONE"
security:
  singleton_enclaves: true
  attestation:
    mode: "hardware"
services:
- name: "proxy"
  image_name: "proxy"
  attestation:
    mrenclave:
    - "1111111111111111111111111111111111111111111111111111111111111111"
  fspf_path: "/fspf.pb"
  fspf_key: "0000000000000000000000000000000000000000000000000000000000000000"
  fspf_tag: "000000000000000000000000000000e1"
  command:
  - "/usr/bin/python3-scone"
  - "-S"
  - "-B"
  - "-m"
  - "pubsub_cli"
  - "proxy"
  - "--dir"
  - "/run/pubsub-sgx"
  - "--runtime"
  - "scone"
  environment:
    PYTHONPATH: "/opt/pubsub-sgx"
    SCONE_ALLOW_DLOPEN: "1"
    MALLOC_ARENA_MAX: "1"
  pwd: "/opt/pubsub-sgx"
- name: "matcher-0"
  image_name: "matcher"
  attestation:
    mrenclave:
    - "2222222222222222222222222222222222222222222222222222222222222222"
  fspf_path: "/fspf.pb"
  fspf_key: "0000000000000000000000000000000000000000000000000000000000000000"
  fspf_tag: "000000000000000000000000000000e1"
  command:
  - "/usr/bin/pypy3-scone"
  - "-S"
  - "-B"
  - "-m"
  - "pubsub_matcher"
  - "--ca"
  - "/run/pubsub-sgx/keys/link-trust.pem"
  - "--cert"
  - "/run/pubsub-sgx/keys/link-matcher.pem"
  - "--host"
  - "0.0.0.0"
  - "--port"
  - "9443"
  - "--runtime"
  - "scone"
  environment:
    PYTHONPATH: "/opt/pubsub-sgx"
    SCONE_ALLOW_DLOPEN: "1"
    MALLOC_ARENA_MAX: "1"
    PYPY_GC_NURSERY: "8MB"
    PYPY_GC_INCREMENT_STEP: "4MB"
    PYPY_GC_MAJOR_COLLECT: "1.4"
  pwd: "/opt/pubsub-sgx"
- name: "matcher-1"
  image_name: "matcher"
  attestation:
    mrenclave:
    - "2222222222222222222222222222222222222222222222222222222222222222"
  fspf_path: "/fspf.pb"
  fspf_key: "0000000000000000000000000000000000000000000000000000000000000000"
  fspf_tag: "000000000000000000000000000000e1"
  command:
  - "/usr/bin/pypy3-scone"
  - "-S"
  - "-B"
  - "-m"
  - "pubsub_matcher"
  - "--ca"
  - "/run/pubsub-sgx/keys/link-trust.pem"
  - "--cert"
  - "/run/pubsub-sgx/keys/link-matcher.pem"
  - "--host"
  - "0.0.0.0"
  - "--port"
  - "9443"
  - "--runtime"
  - "scone"
  environment:
    PYTHONPATH: "/opt/pubsub-sgx"
    SCONE_ALLOW_DLOPEN: "1"
    MALLOC_ARENA_MAX: "1"
    PYPY_GC_NURSERY: "8MB"
    PYPY_GC_INCREMENT_STEP: "4MB"
    PYPY_GC_MAJOR_COLLECT: "1.4"
  pwd: "/opt/pubsub-sgx"
images:
- name: "proxy"
  injection_files:
  - path: "/run/pubsub-sgx/config.toml"
    content: |
      host = "0.0.0.0"
      port = 8443
      data_dir = "/var/lib/pubsub-sgx"
      matcher_addresses = [
          "matcher-0:9443",
          "matcher-1:9443",
      ]
  - path: "/run/pubsub-sgx/ca.pem"
    content: |
      (the owner's CERTIFICATE)
  - path: "/run/pubsub-sgx/keys/token.pub"
    content: |
      (the owner's PUBLIC KEY)
  - path: "/run/pubsub-sgx/keys/server.pem"
    content: |
      $$SCONE::server:crt$$
      $$SCONE::server:chain$$
      $$SCONE::server:privatekey$$
  - path: "/run/pubsub-sgx/keys/log.key"
    content: |
      {
        "format": 1,
        "log_id": "$$SCONE::log-id:hex$$",
        "cursor_key": "$$SCONE::cursor-key:hex$$",
        "sealing_keys": {
          "1": "$$SCONE::log-key-1:hex$$"
        },
        "current_id": 1
      }
  - path: "/run/pubsub-sgx/keys/link-trust.pem"
    content: |
      $$SCONE::link-ca:crt$$
  - path: "/run/pubsub-sgx/keys/link-proxy.pem"
    content: |
      $$SCONE::link-proxy:crt$$
      $$SCONE::link-proxy:privatekey$$
  volumes:
  - name: "log"
    path: "/var/lib/pubsub-sgx"
    update_policy: "rollback_protected"
- name: "matcher"
  injection_files:
  - path: "/run/pubsub-sgx/keys/link-trust.pem"
    content: |
      $$SCONE::link-ca:crt$$
  - path: "/run/pubsub-sgx/keys/link-matcher.pem"
    content: |
      $$SCONE::link-matcher:crt$$
      $$SCONE::link-matcher:privatekey$$
secrets:
- name: "server-ca-key"
  kind: "private-key"
  key_type: "P-256"
  migrate: true
- name: "server-ca"
  kind: "x509-ca"
  private_key: "server-ca-key"
  common_name: "PubSub-SGX server-ca"
  export_public: true
- name: "server-key"
  kind: "private-key"
  key_type: "P-256"
  migrate: true
- name: "server"
  kind: "x509"
  private_key: "server-key"
  common_name: "PubSub-SGX server"
  issuer: "server-ca"
  endpoint: "server"
  san:
  - "ip:127.0.0.1"
  - "ip:::1"
  - "dns:localhost"
  valid_for: "397d"
- name: "link-ca-key"
  kind: "private-key"
  key_type: "P-256"
  migrate: true
- name: "link-ca"
  kind: "x509-ca"
  private_key: "link-ca-key"
  common_name: "PubSub-SGX link-ca"
- name: "link-proxy-key"
  kind: "private-key"
  key_type: "P-256"
  migrate: true
- name: "link-proxy"
  kind: "x509"
  private_key: "link-proxy-key"
  common_name: "PubSub-SGX link-proxy"
  issuer: "link-ca"
  endpoint: "client"
- name: "link-matcher-key"
  kind: "private-key"
  key_type: "P-256"
  migrate: true
- name: "link-matcher"
  kind: "x509"
  private_key: "link-matcher-key"
  common_name: "PubSub-SGX link-matcher"
  issuer: "link-ca"
  endpoint: "server"
  san:
  - "dns:matcher.pubsub-sgx.internal"
- name: "log-id"
  kind: "binary"
  size: 16
- name: "cursor-key"
  kind: "binary"
  size: 32
- name: "log-key-1"
  kind: "binary"
  size: 32
volumes:
- name: "log"
