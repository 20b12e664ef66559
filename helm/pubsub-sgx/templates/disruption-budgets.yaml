{{- range $role := list "proxy" "matcher" }}
{{- $own := dict "root" $ "role" $role }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "pubsub-sgx.metadata" $own | nindent 2 }}
spec:
  maxUnavailable: 1
  # Proxies are all unready while NATS is down, and must not hold up a node's drain then.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "pubsub-sgx.selector" $own | nindent 6 }}
{{- end }}
