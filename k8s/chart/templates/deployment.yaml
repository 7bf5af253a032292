{{- /* The reasons for these settings are in the base for kustomize, which a test holds equal. */ -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: "{{ .Release.Name }}"}
  template:
    metadata:
      labels: {app.kubernetes.io/name: "{{ .Release.Name }}"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: "{{ .Release.Name }}"}
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: "{{ .Release.Name }}"}
      containers:
        - name: edgeward
          image: {{ quote .Values.image }}
          {{- if .Values.ratelimit.enabled }}
          command: [/bin/ratelimit]
          {{- else }}
          args:
            - serve
            - --policy=/etc/edgeward
            - --listen=[::]:8081
            - --http=[::]:8080
            - --log-format=json
            - --drain-delay=40s
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- end }}
          env:
            - name: EDGEWARD_SECRET
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.secretName }}, key: secret}
            - name: EDGEWARD_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.secretName }}, key: admin-token, optional: true}
            - name: {{ ternary "REDIS_URL" "EDGEWARD_REDIS" .Values.ratelimit.enabled }}
              {{- if .Values.redis.secretName }}
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.redis.secretName }}, key: url}
            - name: {{ ternary "REDIS_AUTH" "EDGEWARD_REDIS_PASSWORD" .Values.ratelimit.enabled }}
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.redis.secretName }}, key: password, optional: true}
              {{- else }}
              value: redis://{{ .Release.Name }}-redis:6379
              {{- end }}
            {{- if .Values.ratelimit.enabled }}
            - {name: REDIS_SOCKET_TYPE, value: tcp}
            - {name: RUNTIME_ROOT, value: /etc}
            - {name: RUNTIME_APPDIRECTORY, value: edgeward}
            - {name: USE_STATSD, value: "false"}
            - {name: LOG_FORMAT, value: json}
            - {name: EDGEWARD_DRAIN_DELAY, value: 40s}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 8081}
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/edgeward, readOnly: true}
      volumes:
        - name: policy
          configMap: {name: "{{ .Release.Name }}-policy"}
