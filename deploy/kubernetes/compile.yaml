# Compiles a new image's code onto the job's volume while the old pod still serves. docs/deploy.md has the steps.
apiVersion: batch/v1
kind: Job
metadata:
  name: streamreg-compile
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      # Only the job's node can mount its volume, and the code suits only the processor that made it.
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: streamreg}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: compile
          image: streamreg:0.1.0
          args: [compile, --config=/etc/streamreg/job.toml]
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/streamreg/kernels, subPath: kernels}
            - {name: job, mountPath: /etc/streamreg, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: state-streamreg-0}
        - name: job
          configMap: {name: streamreg}
        - name: tmp
          emptyDir: {}
