apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: edgeward
resources:
  - namespace.yaml
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - network-policy.yaml
  - redis.yaml
configMapGenerator:
  - name: edgeward-policy
    files: [policy.yaml]
    # The name stays, so that an edit reloads in the running pods.
    options: {disableNameSuffixHash: true}
