# The platform team's part: the nodes with GPUs, and what a GPU costs.
apiVersion: apportion.dev/v1alpha1
kind: CapacityPool
metadata: {name: gpus}
spec:
  nodeSelector: {matchLabels: {nvidia.com/gpu.present: "true"}}
  pricePerHour: {nvidia.com/gpu: 2}
  interval: 15s
  prometheus:
    url: http://prometheus.monitoring:9090
    window: 60s
