# No kustomization lists this, or `kubectl delete -k` would delete the volumes with it.
apiVersion: v1
kind: Namespace
metadata:
  name: tenure
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
