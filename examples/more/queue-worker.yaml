# Workers on a queue in RabbitMQ, whose messages may wait five minutes. They rest at zero, and lend their room to others.
apiVersion: apps/v1
kind: Deployment
metadata: {name: orders, namespace: shop}
spec:
  # There is no `replicas`, so applying this again does not undo Apportion's count.
  selector: {matchLabels: {app: orders}}
  template:
    metadata: {labels: {app: orders}}
    spec:
      # Kubernetes picks which worker goes, and may pick a busy one. On SIGTERM a worker should take no more messages,
      # and finish those that it holds. Allow for the longest that this takes.
      terminationGracePeriodSeconds: 120
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
      - name: main
        image: registry.example.com/shop/orders:1.0   # It should acknowledge a message after the work, not before.
        env:
        - {name: AMQP_URL, valueFrom: {secretKeyRef: {name: rabbitmq, key: url}}}
        resources: {requests: {cpu: 500m}}
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apportion.dev/v1alpha1
kind: SLACurve
metadata: {name: orders, namespace: shop}
spec:
  objective: {latency: 5m, penaltyPerHour: 5}   # For a queue, the latency is the wait of its oldest message.
---
apiVersion: apportion.dev/v1alpha1
kind: ManagedApp
metadata: {name: orders, namespace: shop}
spec:
  poolRef: {name: shared}
  slaRef: {name: orders}
  scaleTargetRef: {kind: Deployment, name: orders}
  minReplicas: 0
  maxReplicas: 30
  metrics:
    queue: {preset: rabbitmq, name: orders}
