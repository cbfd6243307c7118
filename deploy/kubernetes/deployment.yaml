# Needs Kubernetes 1.29 or later. Create the key first:
#   kubectl create secret generic oracle-sidecar --from-file=api-key=PATH
apiVersion: apps/v1
kind: Deployment
metadata:
  name: your-application
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: your-application
  template:
    metadata:
      labels:
        app.kubernetes.io/name: your-application
        oracle-sidecar: enabled
    spec:
      # The application stops first. What is left must cover the longest deadline, and 33 s more.
      terminationGracePeriodSeconds: 60
      securityContext:
        fsGroup: 10001
      initContainers:
        # A native sidecar: it starts before the application and stops after it.
        - name: oracle-sidecar
          image: oracle-sidecar
          restartPolicy: Always
          args: [serve, --config, /etc/oracle-sidecar/sidecar.toml]
          ports:
            - { name: sidecar-admin, containerPort: 9787 }
          # No readiness probe: a slow sidecar must not take the application out of service.
          startupProbe:
            httpGet: { path: /readyz, port: sidecar-admin }
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: sidecar-admin }
            timeoutSeconds: 3
            failureThreshold: 6
          # No CPU limit, since throttling makes deadlines late.
          resources:
            requests: { cpu: 100m, memory: 128Mi, ephemeral-storage: 1Gi }
            limits: { memory: 512Mi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          # Whole directories, not subPath, so that edits and new keys reach the running process.
          volumeMounts:
            - { name: sidecar-config, mountPath: /etc/oracle-sidecar, readOnly: true }
            - { name: sidecar-key, mountPath: /var/run/secrets/oracle-sidecar, readOnly: true }
            - { name: sidecar-log, mountPath: /var/lib/oracle-sidecar }
      containers:
        - name: application
          image: your-application
          env:
            - { name: TYPESAFE_BASE_URL, value: "http://127.0.0.1:8787/proxy/jev" }
            # The SDK insists on a key. The real one stays with the sidecar.
            - { name: TYPESAFE_API_KEY, value: held-by-the-sidecar }
      volumes:
        - name: sidecar-config
          configMap: { name: oracle-sidecar }
        - name: sidecar-key
          # Optional, so that a missing key pages someone and does not keep the pod from starting.
          secret: { secretName: oracle-sidecar, optional: true }
        - name: sidecar-log
          # Past this the whole pod is evicted. Keep it two segments above log.max_mb: one open, and one being sealed.
          emptyDir: { sizeLimit: 1Gi }
