# Holds the job's volume while its StatefulSet is scaled to 0, so that `streamreg rollback` can be run on it.
apiVersion: v1
kind: Pod
metadata:
  name: streamreg-maintenance
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: streamreg
      image: streamreg:0.1.0
      command: [sleep, "3600"]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: state, mountPath: /var/lib/streamreg}
  volumes:
    - name: state
      persistentVolumeClaim: {claimName: state-streamreg-0}
