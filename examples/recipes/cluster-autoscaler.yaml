# The permanent nodes leave 40 cores for the pool. Each tier is a node group of cluster-autoscaler-values.yaml, whose
# nodes have 8 cores and leave 7 of them for the apps.
apiVersion: apportion.dev/v1alpha1
kind: CapacityPool
metadata: {name: shared}
spec:
  capacity: {cpu: "40"}
  pricePerHour: {cpu: 0.02}
  burst:  # Put in your own prices and times.
  - {capacity: {cpu: "28"}, pricePerHour: {cpu: 0.03}, startupTime: 4m}
  - {capacity: {cpu: "56"}, pricePerHour: {cpu: 0.05}, startupTime: 4m}
  prometheus: {url: "http://prometheus.monitoring:9090"}
