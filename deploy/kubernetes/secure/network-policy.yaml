# Tokens guard the clients' port. The peers' is for nodes alone, and the metrics have no guard.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tenure
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tenure
      app.kubernetes.io/component: node
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: grpc
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: tenure
              app.kubernetes.io/component: node
      ports:
        - port: peers
    - from:
        - namespaceSelector:
            matchLabels:
              tenure-metrics: "true"
      ports:
        - port: metrics
