apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: oracle-sidecar
spec:
  selector:
    matchLabels:
      oracle-sidecar: enabled
  podMetricsEndpoints:
    - port: sidecar-admin
      interval: 15s
      relabelings:
        # The alert rules look for this job name.
        - { action: replace, targetLabel: job, replacement: oracle-sidecar }
