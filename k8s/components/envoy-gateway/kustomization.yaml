# proxy.yaml is the output of `edgeward envoy-gateway` for the base's policy.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - proxy.yaml
patches:
  - target: {kind: NetworkPolicy, name: edgeward}
    patch: |
      - op: replace
        path: /spec/ingress/0/from
        value:
          - namespaceSelector:
              matchLabels: {kubernetes.io/metadata.name: envoy-gateway-system}
            podSelector:
              matchLabels: {app.kubernetes.io/managed-by: envoy-gateway, app.kubernetes.io/component: proxy}
