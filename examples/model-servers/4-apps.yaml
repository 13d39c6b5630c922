# Both models have the same objectives, and production loses ten times as much by missing them. Apps start in Shadow mode.
apiVersion: apportion.dev/v1alpha1
kind: SLACurve
metadata: {name: chat-first-token, namespace: models}
spec:
  signal: TimeToFirstToken
  percentile: 95
  objective: {latency: 2500ms, penaltyPerHour: 1000}
---
apiVersion: apportion.dev/v1alpha1
kind: SLACurve
metadata: {name: chat-between-tokens, namespace: models}
spec:
  signal: InterTokenLatency
  objective: {latency: 50ms, penaltyPerHour: 1000}
---
apiVersion: apportion.dev/v1alpha1
kind: ManagedApp
metadata: {name: chat, namespace: models}
spec:
  poolRef: {name: gpus}
  slaRefs: [{name: chat-first-token}, {name: chat-between-tokens}]
  scaleTargetRef: {kind: Deployment, name: chat}
  maxReplicas: 8
  metrics: {preset: vllm}
---
apiVersion: apportion.dev/v1alpha1
kind: SLACurve
metadata: {name: internal-first-token, namespace: models}
spec:
  signal: TimeToFirstToken
  percentile: 95
  objective: {latency: 2500ms, penaltyPerHour: 100}
---
apiVersion: apportion.dev/v1alpha1
kind: SLACurve
metadata: {name: internal-between-tokens, namespace: models}
spec:
  signal: InterTokenLatency
  objective: {latency: 50ms, penaltyPerHour: 100}
---
apiVersion: apportion.dev/v1alpha1
kind: ManagedApp
metadata: {name: internal, namespace: models}
spec:
  poolRef: {name: gpus}
  slaRefs: [{name: internal-first-token}, {name: internal-between-tokens}]
  scaleTargetRef: {kind: Deployment, name: internal}
  maxReplicas: 8
  metrics: {preset: vllm}
