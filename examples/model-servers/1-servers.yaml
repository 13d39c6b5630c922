# Two stand-ins for vLLM. Each replica holds four GPUs, and does not use them. They run from Apportion's own image, so
# change `image` to where you pushed it. Prometheus must scrape the port named metrics, and add the labels namespace and pod.
apiVersion: v1
kind: Namespace
metadata:
  name: models
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: chat, namespace: models}
spec:
  selector: {matchLabels: {app: chat}}
  template:
    metadata: {labels: {app: chat}}
    spec:
      # Long enough for the longest reply. Whoever takes this replica's GPUs waits until it has ended.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists}
      containers:
      - name: server
        image: apportion:dev
        # By default its steps take as long as those of Llama-2-70B on four H100s. Apportion is not told that.
        command: [python, -m, apportion_loadgen.model_server, --host=$(POD_IP), --startup=1m]
        env:
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        ports:
        - {name: metrics, containerPort: 8080}
        readinessProbe: {httpGet: {path: /health, port: metrics}, periodSeconds: 5}
        resources: {limits: {nvidia.com/gpu: 4}}
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: internal, namespace: models}
spec:
  selector: {matchLabels: {app: internal}}
  template:
    metadata: {labels: {app: internal}}
    spec:
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists}
      containers:
      - name: server
        image: apportion:dev
        command: [python, -m, apportion_loadgen.model_server, --host=$(POD_IP), --startup=1m]
        env:
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        ports:
        - {name: metrics, containerPort: 8080}
        readinessProbe: {httpGet: {path: /health, port: metrics}, periodSeconds: 5}
        resources: {limits: {nvidia.com/gpu: 4}}
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
