# One burst of messages for the workers of workers.yaml. The Job deletes itself, so you can create it again.
apiVersion: batch/v1
kind: Job
metadata: {name: orders-burst, namespace: shop}
spec:
  ttlSecondsAfterFinished: 10
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
      - name: publisher
        image: apportion:dev
        command: [python, -m, apportion_loadgen.messages.burst, orders, --messages=300, --work=500ms]
        env:
        - {name: AMQP_URL, valueFrom: {secretKeyRef: {name: rabbitmq, key: url}}}
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
