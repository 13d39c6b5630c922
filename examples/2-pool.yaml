# The platform team's part: what there is to share, and where the metrics are.
apiVersion: apportion.dev/v1alpha1
kind: CapacityPool
metadata: {name: shared}
spec:
  capacity: {cpu: "1"}
  interval: 15s
  prometheus:
    url: http://prometheus.monitoring:9090
    window: 60s
