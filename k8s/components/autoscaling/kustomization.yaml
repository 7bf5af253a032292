apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - autoscaler.yaml
patches:
  # Or each apply would undo the autoscaler's work.
  - target: {kind: Deployment, name: edgeward}
    patch: |
      - {op: remove, path: /spec/replicas}
