apiVersion: apps/v1
kind: Deployment
metadata:
  name: your-application
spec:
  template:
    spec:
      initContainers:
        - name: oracle-sidecar
          env:
            - name: BUDGET_STORE_PASSWORD
              valueFrom:
                # Optional, so that a missing password pages someone and does not keep the pod from starting.
                secretKeyRef: { name: oracle-sidecar-budgets, key: password, optional: true }
