# Tenure with TLS and tokens. It needs the files of `tenure-server init-security` in secrets/.
# See docs/how-to/run-on-kubernetes.md.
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
secretGenerator:
  # All pods of a StatefulSet mount the same Secret, so each node picks its files by its name.
  - name: tenure-nodes
    # Nodes reload these files. Under a new name, each change would restart them all.
    options:
      disableNameSuffixHash: true
    files:
      - secrets/common/ca.pem
      - secrets/common/tokens.toml
      - tenure-0.pem=secrets/tenure-0/node.pem
      - tenure-0.key=secrets/tenure-0/node.key
      - tenure-1.pem=secrets/tenure-1/node.pem
      - tenure-1.key=secrets/tenure-1/node.key
      - tenure-2.pem=secrets/tenure-2/node.pem
      - tenure-2.key=secrets/tenure-2/node.key
  # A gateway reads its files once. This name gets a hash of them, so a change restarts it.
  - name: tenure-web
    files:
      - secrets/common/ca.pem
      - secrets/@web/web.pem
      - secrets/@web/web.key
