# docs/how-to/kubernetes.md has the steps.

# The Secret with the broker's keys. Matchers get only their two files of it.
keysSecret: pubsub-sgx-keys
# Whether proxies get the CA's key, with which they answer `join` and `renew` and sign their own
# certificates. Without it they need settings.server_cert.
enrolment: true
# Any of docs/reference/settings.md but those that the chart sets, as in: {retention_s: 3600}
settings: {}
# A Secret with files that settings name. Proxies see it at /etc/pubsub-sgx/files.
filesSecret: ""
# Names of Secrets.
imagePullSecrets: []

proxy:
  # No image is published: build the target `proxy` of docker/Dockerfile, and push it.
  image: ""
  # More than one need NATS.
  replicas: 1
  # How long one of several proxies serves on after it has left the Service.
  drainSeconds: 10
  resources:
    requests: {cpu: 1, memory: 1Gi}
  nodeSelector: {}
  tolerations: []

matcher:
  # The target `matcher`.
  image: ""
  replicas: 2
  # Above `replicas`, an autoscaler chooses between the two by the matchers' CPU.
  maxReplicas: 0
  # How long a matcher serves on after it has left the Service. Keep it above the time for which the
  # cluster's DNS caches an answer, which is often 30 s.
  drainSeconds: 35
  resources:
    requests: {cpu: 1, memory: 2Gi}
  nodeSelector: {}
  tolerations: []

# Runs `pubsub-sgx pipeline up` in one pod, if there are definitions.
pipeline:
  # The target `pipeline`.
  image: ""
  # A ConfigMap with the definitions, and any files that they name.
  definitions: ""
  # A Secret with `ca.pem`, and the workers' `token`.
  secret: ""
  # Of the volume with the checkpoints and audit trails.
  size: 4Gi
  storageClass: ""
  resources:
    requests: {cpu: 1, memory: 2Gi}
  nodeSelector: {}
  tolerations: []

# The log is on NATS if there are URLs, and else in SQLite on a volume.
nats:
  urls: []
  # A Secret with `user` and `password`, or with `token`.
  secret: ""
sqlite:
  size: 16Gi
  # Empty for the cluster's default.
  storageClass: ""

# It must pass TCP through, since the proxy ends TLS itself.
service:
  type: ClusterIP
  port: 8443
  # Serves MQTT on this port, such as 8883; 0 for none. An enclave's vault needs `mqtt_port = 8883`.
  mqttPort: 0
  annotations: {}

networkPolicy:
  enabled: true
  # Who may connect to proxies, as a NetworkPolicy's `from`. Empty admits everyone.
  clients: []
  # Where proxies may connect besides DNS and the matchers, as a NetworkPolicy's `egress`: NATS,
  # witnesses, issuers, the receivers of webhooks. The default allows everything.
  proxyEgress: [{}]

# Runs the roles in Gramine enclaves, from images of your own, on nodes with Intel's SGX device
# plugin. Keys and settings then come from the vaults in those images.
sgx:
  enabled: false
  # Where the images have the manifests and the vaults.
  workingDir: /enclave
  # HOST:PORT of the server that has each role's vault key.
  keyServers: {proxy: "", matcher: ""}
  # Enclave memory that each pod asks its node for: the manifests' SIZE.
  epc: 4Gi
  nodeSelector: {intel.feature.node.kubernetes.io/sgx: "true"}
  # The id of the group of /dev/sgx_enclave on the nodes, unless everyone may open it.
  groups: []
