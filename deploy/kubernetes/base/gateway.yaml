apiVersion: apps/v1
kind: Deployment
metadata:
  name: tenure-web
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/component: gateway
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The 5 s of preStop, and up to 14 s for the requests under way.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: gateway
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: gateway
      containers:
        - name: gateway
          image: tenure
          command: [tenure, web]
          args:
            - --listen=0.0.0.0:7480
            - --allow-host=tenure-web
            - --allow-host=tenure-web.$(NAMESPACE).svc
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: DOMAIN
              value: tenure-nodes.$(NAMESPACE).svc
            # The pods themselves, so that the dashboard can show a cluster with no ready node.
            - name: TENURE_ADDRESS
              value: tenure-0.$(DOMAIN):7400,tenure-1.$(DOMAIN):7400,tenure-2.$(DOMAIN):7400
          ports:
            - name: web
              containerPort: 7480
          startupProbe:
            httpGet:
              port: web
              path: /healthz
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet:
              port: web
              path: /healthz
            periodSeconds: 20
            timeoutSeconds: 10
          # It waits up to 2 s for a node to answer.
          readinessProbe:
            httpGet:
              port: web
              path: /readyz
            periodSeconds: 5
            timeoutSeconds: 4
          lifecycle:
            # On SIGTERM it stops listening at once, so let the Service drop it first.
            preStop:
              sleep:
                seconds: 5
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata:
  name: tenure-web
spec:
  selector:
    app.kubernetes.io/component: gateway
  ports:
    - name: web
      port: 7480
      targetPort: web
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tenure-web
spec:
  maxUnavailable: 1
  # A gateway keeps no state, so one that is not ready need not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: gateway
