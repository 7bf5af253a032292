# In place of envoyproxy/ratelimit: its command, variables and rule files.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: edgeward-policy
    namespace: edgeward
    behavior: replace
    files: [policy.yaml]
    options: {disableNameSuffixHash: true}
patches:
  - path: deployment.yaml
