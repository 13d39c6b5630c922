# Batch work needs no metrics. It takes what is spare, and yields it to an app that gains more from it.
apiVersion: apportion.dev/v1alpha1
kind: SLACurve
metadata: {name: throughput, namespace: shop}
spec:
  batch:
  - {replicas: 0, valuePerHour: 0}
  - {replicas: 2, valuePerHour: 0.1}
  - {replicas: 10, valuePerHour: 0.2}
---
apiVersion: apportion.dev/v1alpha1
kind: ManagedApp
metadata: {name: reports, namespace: shop}
spec:
  poolRef: {name: shared}
  slaRef: {name: throughput}
  mode: Shadow
  scaleTargetRef: {kind: Deployment, name: reports}
  minReplicas: 0
  maxReplicas: 10
