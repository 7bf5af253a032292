apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: "{{ .Release.Name }}"}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8081}]
      from:
        {{- if .Values.proxy.from }}
        {{- toYaml .Values.proxy.from | nindent 8 }}
        {{- else if eq .Values.proxy.kind "envoy" }}
        - namespaceSelector:
            matchLabels: {edgeward-proxy: "true"}
          podSelector:
            matchLabels: {app.kubernetes.io/name: envoy}
        {{- else if eq .Values.proxy.kind "istio" }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: istio-system}
          podSelector:
            matchLabels: {istio: ingressgateway}
        {{- else if eq .Values.proxy.kind "envoy-gateway" }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: envoy-gateway-system}
          podSelector:
            matchLabels: {app.kubernetes.io/managed-by: envoy-gateway, app.kubernetes.io/component: proxy}
        {{- else }}
        {{- fail "proxy.kind must be envoy, istio or envoy-gateway" }}
        {{- end }}
