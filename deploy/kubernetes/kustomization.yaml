apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - podmonitor.yaml
  - prometheusrule.yaml

# Optional parts. Keep those that you want:
# - watcher withdraws a gate that does harm. It reads the pods' logs from log.archive, so set that first, and keep
#   log.require_withdrawals.
# - budget-store lets the pods share one budget. Create its Secret, and set budget_store in sidecar.toml.
# components: [watcher, budget-store]

# kube-prometheus-stack ignores a PodMonitor or PrometheusRule unless this is the name of its Helm release.
labels:
  - pairs: { release: kube-prometheus-stack }

configMapGenerator:
  - name: oracle-sidecar
    # List gate files here too.
    files: [sidecar.toml]
    # With a fixed name an edit is reloaded in place, and does not restart the application.
    options: { disableNameSuffixHash: true }

# Point these at your own registry.
images:
  - { name: oracle-sidecar, newName: oracle-sidecar, newTag: 0.1.0 }
  - { name: your-application, newName: your-application, newTag: "1" }
