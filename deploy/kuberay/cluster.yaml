# Ray for the workers. Build the image with --build-arg EXTRAS=ray; docs/scaling.md has the steps.
apiVersion: v1
kind: ConfigMap
metadata:
  name: streamreg-ray
data:
  # Without this file in HOME, Ray's head asks three clouds' metadata services where it is.
  ray_bootstrap_config.yaml: "{}"
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: streamreg
spec:
  headGroupSpec:
    rayStartParams: {num-cpus: "0", include-dashboard: "false", node-manager-port: "6380"}
    template:
      spec:
        automountServiceAccountToken: false
        securityContext: &pod
          runAsNonRoot: true
          runAsUser: 10001
          runAsGroup: 10001
          fsGroup: 10001
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: ray
            image: streamreg:0.1.0-ray
            env: &env
              - {name: HOME, value: /var/lib/streamreg}
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              # Ray reports even that its statistics are off. Nothing listens here.
              - {name: RAY_USAGE_STATS_REPORT_URL, value: "http://127.0.0.1:9/"}
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: {name: streamreg, key: ray-token}
            ports:
              - {name: gcs-server, containerPort: 6379}
            # KubeRay's own probes need Ray's dashboard, which the image lacks.
            readinessProbe: &listening
              tcpSocket: {port: 6380}
              periodSeconds: 5
            livenessProbe: &alive
              tcpSocket: {port: 6380}
              initialDelaySeconds: 60
            resources:
              requests: {cpu: 500m, memory: 2Gi}
              limits: {memory: 2Gi}
            securityContext: &container
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            volumeMounts:
              - {name: home, mountPath: /var/lib/streamreg}
              - name: bootstrap
                mountPath: /var/lib/streamreg/ray_bootstrap_config.yaml
                subPath: ray_bootstrap_config.yaml
        volumes:
          - {name: home, emptyDir: {}}
          - name: bootstrap
            configMap: {name: streamreg-ray}
  workerGroupSpecs:
    - groupName: workers
      # A worker takes one CPU. One pod more than the job needs lets a lost pod's workers restart at once.
      replicas: 3
      minReplicas: 3
      maxReplicas: 3
      rayStartParams: {num-cpus: "4", node-manager-port: "6380"}
      template:
        spec:
          automountServiceAccountToken: false
          securityContext: *pod
          containers:
            - name: ray
              image: streamreg:0.1.0-ray
              env: *env
              readinessProbe: *listening
              livenessProbe: *alive
              resources:
                requests: {cpu: "4", memory: 6Gi}
                limits: {memory: 6Gi}
              securityContext: *container
              volumeMounts:
                - {name: home, mountPath: /var/lib/streamreg}
          volumes:
            - {name: home, emptyDir: {}}
