# How KEDA would scale the two stand-ins: a replica for every five requests that wait. `apportion import` converts these.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: chat, namespace: models}
spec:
  scaleTargetRef: {name: chat}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
  - type: prometheus
    metadata:
      serverAddress: http://prometheus.monitoring:9090
      query: sum(vllm:num_requests_waiting{namespace="models", app="chat"})
      threshold: "5"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: internal, namespace: models}
spec:
  scaleTargetRef: {name: internal}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
  - type: prometheus
    metadata:
      serverAddress: http://prometheus.monitoring:9090
      query: sum(vllm:num_requests_waiting{namespace="models", app="internal"})
      threshold: "5"
