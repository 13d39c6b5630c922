# An app whose manifests set spec.replicas, and which Apportion scales.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: shop, namespace: flux-system}
spec:
  interval: 10m
  sourceRef: {kind: GitRepository, name: shop}
  path: ./deploy
  prune: true
  patches:
  - target: {kind: Deployment, name: checkout}
    # Unlike a JSON patch, this still applies once the manifest has lost the field.
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: checkout
      spec:
        replicas: null
