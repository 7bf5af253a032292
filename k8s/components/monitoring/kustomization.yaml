# For the Prometheus Operator, running in the namespace `monitoring`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scrape.yaml
  - alerts.yaml
configMapGenerator:
  - name: edgeward-dashboard
    namespace: edgeward
    files: [edgeward.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"} # Grafana's sidecar looks for this
