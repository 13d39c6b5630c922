# Scales to what Apportion recommends for the ManagedApp shop/checkout, which stays in Shadow mode.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: checkout, namespace: shop}
spec:
  scaleTargetRef: {name: checkout}
  minReplicaCount: 2
  maxReplicaCount: 40
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: 60}
  triggers:
  - type: prometheus
    metricType: AverageValue
    metadata:
      serverAddress: http://prometheus.monitoring:9090
      # KEDA takes one series, and after a fail-over Prometheus may briefly have two leaders'.
      query: max(apportion_recommended_replicas{pool="shared", app_namespace="shop", app_name="checkout"})
      threshold: "1"
      # By default no data reads as 0, so the app would fall to its minimum whenever the operator is down.
      ignoreNullValues: "false"
