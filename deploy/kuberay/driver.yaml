# The job. Its pod joins the Ray cluster as a node with no CPUs to offer, and holds the only state.
apiVersion: v1
kind: ConfigMap
metadata:
  name: streamreg-driver
data:
  job.toml: |
    source = "kafka://kafka:9092/deliveries"
    target = "minutes"
    # Named, so that a field which a producer adds later cannot leak the label.
    features = ["distance", "parcels", "rain", "vehicle"]
    workers = 8
    ray = "streamreg-head-svc:6379"
    log-format = "json"
---
apiVersion: v1
kind: Service
metadata:
  name: streamreg-driver
  labels: &labels
    app.kubernetes.io/name: streamreg-driver
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9470"
spec:
  clusterIP: None
  selector: *labels
  ports:
    - {name: http, port: 9470, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: streamreg-driver
spec:
  replicas: 1
  serviceName: streamreg-driver
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: streamreg-driver
  template:
    metadata:
      labels: *labels
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: streamreg
          image: streamreg:0.1.0-ray
          command:
            - sh
            - -c
            - >-
              ray start --address=streamreg-head-svc:6379 --num-cpus=0 --object-store-memory=1000000000 &&
              exec streamreg run --config=/etc/streamreg/job.toml
              --checkpoint=/var/lib/streamreg/checkpoints --listen=0.0.0.0:9470
          env:
            - {name: HOME, value: /tmp}
            - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
            - {name: RAY_AUTH_MODE, value: token}
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: streamreg, key: ray-token}
            - name: STREAMREG_TOKEN
              valueFrom:
                secretKeyRef: {name: streamreg, key: token}
          ports:
            - {name: http, containerPort: 9470}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Plain /readyz fails while a worker is away, which would take /predict and /metrics out of the Service.
          readinessProbe:
            httpGet: {path: "/readyz?only=model", port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 3Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/streamreg}
            - {name: job, mountPath: /etc/streamreg, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: objects, mountPath: /dev/shm}
      volumes:
        - name: job
          configMap: {name: streamreg-driver}
        - {name: tmp, emptyDir: {}}
        - name: objects
          emptyDir: {medium: Memory}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
