# Poisson load for the two stand-ins. It goes straight to their Ready pods.
apiVersion: apps/v1
kind: Deployment
metadata: {name: chat-traffic, namespace: models}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: chat-traffic}}
  template:
    metadata: {labels: {app: chat-traffic}}
    spec:
      serviceAccountName: traffic
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
      - name: load
        image: apportion:dev
        command: [python, -m, apportion_loadgen, --namespace=models, --pods=app=chat, --duration=6h, --seed=1]
        args: [--rate=15, --prompt-tokens=$(PROMPT_TOKENS), --reply-tokens=40]
        env:
        - {name: PROMPT_TOKENS, value: "240"}
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: internal-traffic, namespace: models}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: internal-traffic}}
  template:
    metadata: {labels: {app: internal-traffic}}
    spec:
      serviceAccountName: traffic
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
      - name: load
        image: apportion:dev
        command: [python, -m, apportion_loadgen, --namespace=models, --pods=app=internal, --duration=6h, --seed=2]
        args: [--rate=18, --prompt-tokens=$(PROMPT_TOKENS), --reply-tokens=40]
        env:
        - {name: PROMPT_TOKENS, value: "720"}
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: traffic, namespace: models}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: traffic, namespace: models}
rules:
- {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: traffic, namespace: models}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: traffic}
subjects:
- {kind: ServiceAccount, name: traffic, namespace: models}
