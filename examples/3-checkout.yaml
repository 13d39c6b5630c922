# An app team's part: what latency is worth, and which workload and histogram that is about.
apiVersion: apportion.dev/v1alpha1
kind: SLACurve
metadata: {name: interactive, namespace: shop}
spec:
  percentile: 95
  objective: {latency: 500ms, penaltyPerHour: 2}
---
apiVersion: apportion.dev/v1alpha1
kind: ManagedApp
metadata: {name: checkout, namespace: shop}
spec:
  poolRef: {name: shared}
  slaRef: {name: interactive}
  mode: Shadow  # Only recommend. Change it to Active once you agree with the recommendations.
  scaleTargetRef: {kind: Deployment, name: checkout}
  minReplicas: 2
  maxReplicas: 40
  metrics:
    histogram: http_request_duration_seconds
    matchLabels: {app: checkout}
    failures: {label: code, regex: "5.."}
