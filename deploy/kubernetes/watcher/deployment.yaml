# Give this account the watcher's rights on the archive. docs/deployment.md lists them.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: oracle-sidecar-watch
automountServiceAccountToken: false
---
# The watcher's index. It can be built again, but only by downloading the whole archive.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: oracle-sidecar-watch
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 5Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: oracle-sidecar-watch
spec:
  replicas: 1
  # The old pod must let go of the volume first.
  strategy: { type: Recreate }
  selector:
    matchLabels:
      app.kubernetes.io/name: oracle-sidecar-watch
  template:
    metadata:
      labels:
        app.kubernetes.io/name: oracle-sidecar-watch
    spec:
      serviceAccountName: oracle-sidecar-watch
      securityContext:
        fsGroup: 10001
      containers:
        - name: watcher
          image: oracle-sidecar
          args:
            - watch
            - --config=/etc/oracle-sidecar/sidecar.toml
            - --state=/var/lib/oracle-sidecar/watch
            - --listen=[::]:8789
          ports:
            - { name: metrics, containerPort: 8789 }
          # No probes: a long first pass must not be cut short, and a watcher that is stuck raises a ticket.
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          # The sidecars' own configuration, so that it guards the gates that they apply. It needs no oracle's key.
          volumeMounts:
            - { name: config, mountPath: /etc/oracle-sidecar, readOnly: true }
            - { name: state, mountPath: /var/lib/oracle-sidecar }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: oracle-sidecar }
        - name: state
          persistentVolumeClaim: { claimName: oracle-sidecar-watch }
        - name: scratch
          emptyDir: {}
