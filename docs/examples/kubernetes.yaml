# Three relays in front of a Redis. docs/deploying.md says how to make the image and the Secret.
#
# Clients connect to the Service "aecast", on port 6379.

apiVersion: v1
kind: ConfigMap
metadata:
  name: aecast
  labels: { app.kubernetes.io/name: aecast }
data:
  aecast.conf: |
    metrics-port 9121
    # Shorter than terminationGracePeriodSeconds, so that queued messages are delivered first.
    shutdown-timeout 10
    # The Secret's file holds "upstream", with Redis's address and password, and "requirepass".
    include /etc/aecast/secret/secret.conf
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: aecast
  labels: { app.kubernetes.io/name: aecast }
spec:
  replicas: 3
  selector:
    matchLabels: { app.kubernetes.io/name: aecast }
  # The subscribers of a relay that stops all reconnect at once, so replace one relay at a time.
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  minReadySeconds: 10
  template:
    metadata:
      labels: { app.kubernetes.io/name: aecast }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9121"
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: aecast }
      containers:
        - name: aecast
          image: registry.example.com/aecast:0.1.1
          command: [aecast-server, /etc/aecast/config/aecast.conf]
          ports:
            - { name: redis, containerPort: 6379 }
            - { name: metrics, containerPort: 9121 }
          # A relay whose Redis is away is alive but not ready. Restarting it would not help.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          lifecycle:
            # New clients still arrive until every node has taken this pod out of the Service.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: "1", memory: 512Mi }
            # The server derives its own bounds from this. A CPU limit would pause all clients at once.
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/aecast/config, readOnly: true }
            - { name: secret, mountPath: /etc/aecast/secret, readOnly: true }
      volumes:
        - name: config
          configMap: { name: aecast }
        - name: secret
          secret: { secretName: aecast, defaultMode: 0440 }
---
apiVersion: v1
kind: Service
metadata:
  name: aecast
  labels: { app.kubernetes.io/name: aecast }
spec:
  selector: { app.kubernetes.io/name: aecast }
  ports:
    - { name: redis, port: 6379, targetPort: redis }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: aecast
  labels: { app.kubernetes.io/name: aecast }
spec:
  maxUnavailable: 1
  # While Redis is away no relay is ready, and that must not stop a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: aecast }
