# Sample workers on the queue orders in RabbitMQ. They run from Apportion's own image, so change `image` to where you
# pushed it. The Secret rabbitmq must hold the broker's address under the key url.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: orders, namespace: shop}
spec:
  selector: {matchLabels: {app: orders}}
  template:
    metadata: {labels: {app: orders}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
      - name: worker
        image: apportion:dev
        command: [python, -m, apportion_loadgen.messages.worker, orders]
        env:
        - {name: AMQP_URL, valueFrom: {secretKeyRef: {name: rabbitmq, key: url}}}
        resources: {requests: {cpu: 500m}}
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
