# An app whose chart sets spec.replicas, and which Apportion scales.
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: checkout, namespace: shop}
spec:
  interval: 10m
  chartRef: {kind: OCIRepository, name: checkout}
  # Between upgrades.
  driftDetection:
    mode: enabled
    ignore:
    - {target: {kind: Deployment, name: checkout}, paths: [/spec/replicas]}
  # In upgrades, to which that rule does not apply.
  postRenderers:
  - kustomize:
      patches:
      - target: {kind: Deployment, name: checkout}
        patch: |
          apiVersion: apps/v1
          kind: Deployment
          metadata:
            name: checkout
          spec:
            replicas: null
