# For the Prometheus Operator, running in the namespace `monitoring`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scrape.yaml
  - alerts.yaml
