# Share whatever the GPU nodes have left. Gold namespaces may claim more than the rest.
apiVersion: apportion.dev/v1alpha1
kind: CapacityPool
metadata: {name: gpu}
spec:
  nodeSelector: {matchLabels: {pool: gpu}}
  pricePerHour: {cpu: 0.04, memory: 0.005, nvidia.com/gpu: 2.5}
  prometheus: {url: "http://prometheus.monitoring:9090"}
  tenants:
  - namespaceSelector: {matchLabels: {tier: gold}}
    maxValuePerHour: 500
  - namespaceSelector: {}
    maxValuePerHour: 50
    maxResources: {nvidia.com/gpu: "2"}
