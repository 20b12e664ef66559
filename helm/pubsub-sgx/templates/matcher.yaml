{{- $matcher := dict "root" . "role" "matcher" }}
{{- $sgx := .Values.sgx }}
{{- $autoscales := gt (int .Values.matcher.maxReplicas) (int .Values.matcher.replicas) }}
# Headless, so that its name gives the address of every ready matcher.
apiVersion: v1
kind: Service
metadata: {{- include "pubsub-sgx.metadata" $matcher | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "pubsub-sgx.selector" $matcher | nindent 4 }}
  ports:
    - {name: link, port: 9443}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "pubsub-sgx.metadata" $matcher | nindent 2 }}
spec:
  {{- if not $autoscales }}
  replicas: {{ .Values.matcher.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # Proxies must have found a new matcher in DNS before the next old one goes.
  minReadySeconds: {{ .Values.matcher.drainSeconds }}
  progressDeadlineSeconds: {{ add .Values.matcher.drainSeconds 600 }}
  selector:
    matchLabels: {{- include "pubsub-sgx.selector" $matcher | nindent 6 }}
  template:
    {{- include "pubsub-sgx.pod" $matcher | nindent 4 }}
      containers:
        - {{ include "pubsub-sgx.container" $matcher | indent 10 | trim }}
          ports:
            - {name: link, containerPort: 9443}
          startupProbe:
            tcpSocket: {port: link}
            periodSeconds: 2
            failureThreshold: 300
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote .Values.matcher.drainSeconds }}]}
          {{- if $sgx.enabled }}
          env:
            - {name: SECRET_PROVISION_SERVERS, value: {{ quote $sgx.keyServers.matcher }}}
          {{- end }}
          # The kernel accepts connections even for a process that hangs, so this asks the process.
          livenessProbe:
            exec: {command: [pypy3, -S, /usr/local/lib/health.py, matcher, "9443"]}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if not $sgx.enabled }}
            - {name: secret, mountPath: /run/pubsub-sgx/keys, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if not $sgx.enabled }}
        - name: secret
          secret:
            secretName: {{ quote .Values.keysSecret }}
            defaultMode: 0440
            items:
              - {key: link-trust.pem, path: link-trust.pem}
              - {key: link-matcher.pem, path: link-matcher.pem}
        {{- end }}
{{- if $autoscales }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "pubsub-sgx.metadata" $matcher | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ .Release.Name }}-matcher}
  minReplicas: {{ .Values.matcher.replicas }}
  maxReplicas: {{ .Values.matcher.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        # A matcher can use one core, whatever it has requested.
        target: {type: AverageValue, averageValue: 700m}
{{- end }}
