# A fixed crowd of users, measured by PromQL of your own, under a smooth curve and a slow scale-down.
apiVersion: apportion.dev/v1alpha1
kind: SLACurve
metadata: {name: smooth, namespace: shop}
spec:
  sigmoid: {midpoint: 30ms, width: 4.5ms, bestPerHour: 50, worstPerHour: -150}
  # or points: [{latency: 100ms, valuePerHour: 10}, {latency: 1s, valuePerHour: -40}]
---
apiVersion: apportion.dev/v1alpha1
kind: ManagedApp
metadata: {name: trading, namespace: shop}
spec:
  poolRef: {name: shared}
  slaRef: {name: smooth}
  scaleTargetRef: {kind: StatefulSet, name: trading}
  maxReplicas: 8
  startupTime: 90s
  metrics:
    queries:
      requestsPerSecond: sum(rate(trades_total{namespace="shop"}[1m]))
      meanLatency: >-
        sum(rate(trade_seconds_total{namespace="shop"}[1m])) / sum(rate(trades_total{namespace="shop"}[1m]))
  queueing:
    model: MVA
    customersQuery: sum(active_sessions{namespace="shop"})
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 300
      policies:
      - {type: Pods, value: 1, periodSeconds: 60}
