# Karpenter on AWS adds up to 64 cores to the permanent nodes. It needs an EC2NodeClass called default.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: shared-burst}
spec:
  limits: {cpu: "64"}
  disruption:
    consolidationPolicy: WhenEmptyOrUnderutilized
    consolidateAfter: 10m  # A lull that is shorter than this costs no second wait for a node.
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:  # Narrow enough for one price per core to be about right.
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      - {key: karpenter.k8s.aws/instance-category, operator: In, values: [m]}
      - {key: kubernetes.io/arch, operator: In, values: [amd64]}
---
apiVersion: apportion.dev/v1alpha1
kind: CapacityPool
metadata: {name: shared}
spec:
  nodeSelector:  # Only the permanent nodes.
    matchExpressions:
    - {key: karpenter.sh/nodepool, operator: DoesNotExist}
  pricePerHour: {cpu: 0.03}
  burst:  # Put in your own prices and times.
  - {capacity: {cpu: "56"}, pricePerHour: {cpu: 0.05}, startupTime: 2m}
  prometheus: {url: "http://prometheus.monitoring:9090"}
