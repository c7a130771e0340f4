apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tenure
spec:
  template:
    spec:
      containers:
        - name: node
          # Not variables: a patch puts those first, where $(TENURE_NODE) is not yet defined.
          args:
            - --tls-cert=/secrets/$(TENURE_NODE).pem
            - --tls-key=/secrets/$(TENURE_NODE).key
            - --tokens=/secrets/tokens.toml
          env:
            # The readiness probe and the `tenure` command read this one too.
            - name: TENURE_TLS_CA
              value: /secrets/ca.pem
          ports:
            - name: peers
              containerPort: 8400
          # The kubelet's gRPC probes cannot use TLS. The metrics are plain HTTP, and are gathered
          # on the node's event loop, so they too show that it runs.
          startupProbe:
            grpc: null
            httpGet:
              port: metrics
              path: /metrics
          livenessProbe:
            grpc: null
            httpGet:
              port: metrics
              path: /metrics
          # Less often, since each check starts a Python process.
          readinessProbe:
            grpc: null
            exec:
              command: [tenure-server, health]
            periodSeconds: 10
            timeoutSeconds: 8
          volumeMounts:
            - name: secrets
              mountPath: /secrets
              readOnly: true
      volumes:
        - name: secrets
          secret:
            secretName: tenure-nodes
            defaultMode: 0440
