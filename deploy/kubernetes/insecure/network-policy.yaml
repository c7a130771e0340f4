# The only guard of this overlay. A network plugin that does not enforce policies ignores it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tenure
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tenure
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              tenure-client: "true"
      ports:
        - port: grpc
        - port: web
    - from:
        - namespaceSelector:
            matchLabels:
              tenure-metrics: "true"
      ports:
        - port: metrics
