apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tenure
spec:
  replicas: 3
  serviceName: tenure-nodes
  # A new cluster forms only once all three pods run, so none may wait for another to be ready.
  # An update still replaces one pod at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/component: node
  template:
    metadata:
      labels:
        app.kubernetes.io/component: node
    spec:
      automountServiceAccountToken: false
      # The Services' variables would start with TENURE_, as the settings do.
      enableServiceLinks: false
      # A node hands over its shards for up to 2 s, and then saves its state.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        # Only a preference, since a machine without this label could otherwise take no pod.
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: node
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          # Leave out the machines that can take no pod, such as those of the control plane.
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: node
      containers:
        - name: node
          image: tenure
          command: [tenure-server, run]
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: DOMAIN
              value: tenure-nodes.$(NAMESPACE).svc
            - name: TENURE_NODE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: TENURE_LISTEN
              value: 0.0.0.0:7400
            - name: TENURE_ADVERTISE
              value: $(TENURE_NODE).$(DOMAIN):7400
            # The pods that form the cluster. Leave this as it is when you add more.
            - name: TENURE_PEERS
              value: >-
                tenure-0=tenure-0.$(DOMAIN):7400,
                tenure-1=tenure-1.$(DOMAIN):7400,
                tenure-2=tenure-2.$(DOMAIN):7400
            # Where a pod with an empty volume looks for the cluster. A StatefulSet shrinks from
            # the end, so these three stay.
            - name: TENURE_JOIN
              value: tenure-0.$(DOMAIN):7400,tenure-1.$(DOMAIN):7400,tenure-2.$(DOMAIN):7400
            - name: TENURE_DATA_DIR
              value: /data
            - name: TENURE_METRICS_LISTEN
              value: 0.0.0.0:9400
          ports:
            - name: grpc
              containerPort: 7400
            - name: metrics
              containerPort: 9400
          # The service `liveness` answers as long as the node's event loop runs. Restarting a node
          # that only waits for its peers, or is catching up, would not help it.
          startupProbe:
            grpc:
              port: 7400
              service: liveness
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            grpc:
              port: 7400
              service: liveness
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            grpc:
              port: 7400
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          resources:
            requests:
              cpu: 500m
              memory: 512Mi
            # No limit on CPU: a throttled leader misses its heartbeats.
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
---
# Gives each pod a name of its own, such as tenure-0.tenure-nodes.
apiVersion: v1
kind: Service
metadata:
  name: tenure-nodes
spec:
  clusterIP: None
  # A node becomes ready only after it has reached its peers.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/component: node
  ports:
    - name: grpc
      port: 7400
      targetPort: grpc
    - name: metrics
      port: 9400
      targetPort: metrics
---
# The address for clients. It leads to a ready node, from which they learn the others.
apiVersion: v1
kind: Service
metadata:
  name: tenure
spec:
  selector:
    app.kubernetes.io/component: node
  ports:
    - name: grpc
      port: 7400
      targetPort: grpc
---
# A shard with three replicas can spare one, however many nodes there are.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tenure
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: node
