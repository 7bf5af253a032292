apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-policy
  namespace: {{ .Release.Namespace }}
data:
  {{- if .Values.ratelimit.enabled }}
  policy.yaml: {{ required "ratelimit.enabled needs your rules: add --set-file policy=FILE" .Values.policy | toJson }}
  {{- else }}
  policy.yaml: {{ .Values.policy | default (.Files.Get "policy.yaml") | toJson }}
  {{- end }}
