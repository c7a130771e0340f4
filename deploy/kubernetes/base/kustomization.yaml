# What the overlays `secure` and `insecure` share. Apply one of those: with neither TLS nor
# --insecure, the nodes and the gateway refuse to start.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - nodes.yaml
  - gateway.yaml
labels:
  - pairs:
      app.kubernetes.io/name: tenure
    includeSelectors: true
