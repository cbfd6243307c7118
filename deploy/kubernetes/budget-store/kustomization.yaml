apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - store.yaml

patches:
  - target: { kind: Deployment, name: your-application }
    path: password.yaml
