# A Redis of your own. The Secret edgeward-redis holds its `url` and, if it has one, its `password`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: deployment.yaml
  - target: {name: edgeward-redis}
    patch: |
      $patch: delete
      apiVersion: v1
      kind: Any
      metadata: {name: edgeward-redis}
