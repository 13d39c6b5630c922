# Scales to what Apportion recommends for the ManagedApp shop/checkout, which stays in Shadow mode.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: checkout, namespace: shop}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: checkout}
  minReplicas: 2
  maxReplicas: 40
  metrics:
  - type: External
    external:
      metric:
        name: apportion_recommended_replicas
        selector: {matchLabels: {pool: shared, app_name: checkout}}
      # One replica for each that is recommended. The type Value would multiply by the present count.
      target: {type: AverageValue, averageValue: "1"}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 60}
