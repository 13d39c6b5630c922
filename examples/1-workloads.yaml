# Something to manage: a web app, traffic for it, and a batch worker. All three run from Apportion's own
# image, so change `image` to where you pushed it. Prometheus must scrape the port named metrics, and add
# the labels namespace, pod and app; tests/kind/prometheus.yaml is one that does.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout, namespace: shop}
spec:
  # No replicas here: as with an HPA, each apply would undo the autoscaler's work.
  selector: {matchLabels: {app: checkout}}
  template:
    metadata: {labels: {app: checkout}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
      - name: web
        image: apportion:dev
        # Two workers and 80 ms a request: a pod serves 25 requests/s at most. Apportion is not told that.
        command: [python, -m, apportion_loadgen.sample_app, --host=$(POD_IP), --workers=2, --service-time=80ms]
        env:
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        ports:
        - {name: metrics, containerPort: 8080}
        readinessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 1}
        resources: {requests: {cpu: 100m}}
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reports, namespace: shop}
spec:
  selector: {matchLabels: {app: reports}}
  template:
    metadata: {labels: {app: reports}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
      - name: worker
        image: apportion:dev
        command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
        resources: {requests: {cpu: 100m}}
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
# Each replica sends 20 requests/s. For a spike: kubectl -n shop scale deploy/traffic --replicas=4
apiVersion: apps/v1
kind: Deployment
metadata: {name: traffic, namespace: shop}
spec:
  selector: {matchLabels: {app: traffic}}
  template:
    metadata: {labels: {app: traffic}}
    spec:
      serviceAccountName: traffic
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
      - name: load
        image: apportion:dev
        command: [python, -m, apportion_loadgen, --namespace=shop, --pods=app=checkout, --rate=20, --duration=6h]
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: traffic, namespace: shop}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: traffic, namespace: shop}
rules:
- {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: traffic, namespace: shop}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: traffic}
subjects:
- {kind: ServiceAccount, name: traffic, namespace: shop}
