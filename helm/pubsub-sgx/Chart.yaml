apiVersion: v2
name: pubsub-sgx
description: A content-based publish/subscribe broker for sharing live data through an untrusted cloud
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
