# Set the image and the job, make the token's Secret, then apply. docs/deploy.md has the steps.
apiVersion: v1
kind: ConfigMap
metadata:
  name: streamreg
data:
  job.toml: |
    source = "kafka://kafka:9092/deliveries"
    target = "minutes"
    # Named, so that a field which a producer adds later cannot leak the label.
    features = ["distance", "parcels", "rain", "vehicle"]
    log-format = "json"
---
apiVersion: v1
kind: Service
metadata:
  name: streamreg
  labels: &labels
    app.kubernetes.io/name: streamreg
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
  name: streamreg
spec:
  # A second pod would learn a second model from the same events, not share the work.
  replicas: 1
  serviceName: streamreg
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: streamreg
  template:
    metadata:
      labels: *labels
    spec:
      # Time to flush the sinks and save the last checkpoint.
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
          image: streamreg:0.1.0
          args:
            - run
            - --config=/etc/streamreg/job.toml
            - --checkpoint=/var/lib/streamreg/checkpoints
            - --listen=0.0.0.0:9470
          env:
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
          # Plain /readyz fails while the broker is away, which would take /predict and /metrics out of the Service.
          readinessProbe:
            httpGet: {path: "/readyz?only=model", port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/streamreg}
            - {name: job, mountPath: /etc/streamreg, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: job
          configMap: {name: streamreg}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
