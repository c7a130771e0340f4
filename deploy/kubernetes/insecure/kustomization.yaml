# Tenure with neither TLS nor tokens. Whoever the network policy lets in can read and change
# everything. See docs/how-to/run-on-kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tenure
resources:
  - ../base
  - network-policy.yaml
images:
  - name: tenure
    newName: tenure # Where you pushed the image.
    newTag: 0.2.0
# Run `tenure node add` after you raise this, and `tenure node remove` before you lower it.
replicas:
  - name: tenure
    count: 3
patches:
  - path: nodes.yaml
  - path: gateway.yaml
    target:
      kind: Deployment
      name: tenure-web
