# Apportion itself, from a packaged chart that you have pushed to a registry of your own.
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: apportion, namespace: apportion-system}
spec:
  interval: 10m
  chartRef: {kind: OCIRepository, name: apportion}
  install: {crds: CreateReplace}
  # By default, an upgrade leaves the CRDs as they were.
  upgrade: {crds: CreateReplace}
  values:
    image: {repository: example.com/apportion}
