# Create the password first:
#   kubectl create secret generic oracle-sidecar-budgets --from-literal=password="$(openssl rand -hex 24)"
apiVersion: v1
kind: Service
metadata:
  name: oracle-sidecar-budgets
spec:
  selector:
    app.kubernetes.io/name: oracle-sidecar-budgets
  ports:
    - { name: redis, port: 6379, targetPort: redis }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: oracle-sidecar-budgets
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 1Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: oracle-sidecar-budgets
spec:
  replicas: 1
  # Two at once would each grant the whole cap.
  strategy: { type: Recreate }
  selector:
    matchLabels:
      app.kubernetes.io/name: oracle-sidecar-budgets
  template:
    metadata:
      labels:
        app.kubernetes.io/name: oracle-sidecar-budgets
    spec:
      automountServiceAccountToken: false
      securityContext:
        fsGroup: 10001
      containers:
        - name: valkey
          image: valkey/valkey:9.1.0
          command: [valkey-server]
          # Each lease is on disk before it is granted. Leases are few, so that costs little.
          args: [--dir, /data, --appendonly, "yes", --appendfsync, always, --requirepass, $(PASSWORD)]
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: { name: oracle-sidecar-budgets, key: password }
          ports:
            - { name: redis, containerPort: 6379 }
          readinessProbe:
            tcpSocket: { port: redis }
            periodSeconds: 2
          resources:
            requests: { cpu: 50m, memory: 32Mi }
            limits: { memory: 128Mi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: oracle-sidecar-budgets }
