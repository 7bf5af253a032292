apiVersion: apps/v1
kind: Deployment
metadata:
  name: edgeward
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  # Time for Envoy to find a new pod before an old one goes.
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: edgeward}
  template:
    metadata:
      labels: {app.kubernetes.io/name: edgeward}
    spec:
      automountServiceAccountToken: false
      # A Service named edgeward would inject EDGEWARD_* variables.
      enableServiceLinks: false
      # The drain delay, 10 s for the calls under way, and some to spare.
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
            matchLabels: {app.kubernetes.io/name: edgeward}
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: edgeward}
      containers:
        - name: edgeward
          # No image is published: build one, and name it under `images` in your kustomization.
          image: edgeward:0.1.0
          args:
            - serve
            - --policy=/etc/edgeward
            - --listen=[::]:8081
            - --http=[::]:8080
            - --log-format=json
            # Longer than a DNS record's 30 s and Envoy's 5 s between look-ups.
            - --drain-delay=40s
          env:
            - name: EDGEWARD_SECRET
              valueFrom:
                secretKeyRef: {name: edgeward, key: secret}
            - name: EDGEWARD_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: edgeward, key: admin-token, optional: true}
            - name: EDGEWARD_REDIS
              value: redis://edgeward-redis:6379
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
          # No CPU limit, since throttling would delay every request of the site.
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # No subPath: such a mount never sees an edit.
            - {name: policy, mountPath: /etc/edgeward, readOnly: true}
      volumes:
        - name: policy
          configMap: {name: edgeward-policy}
