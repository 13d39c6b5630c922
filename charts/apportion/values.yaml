image:
  # No image is published. Build the Dockerfile, push it, and name it here.
  repository: apportion
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# 0 stops the operator. More than 1 needs PostgreSQL; one then leads, and the rest stand by.
replicas: 1
# Take only the CapacityPools with these labels, such as shard=a. Install all shards in one namespace.
poolSelector: ""

store:
  # How long transitions are kept.
  retention: 168h
  # The room for a SQLite store, within which the oldest rows make way for new ones. The default is persistence.size,
  # or with an existingClaim all that its file system has free.
  maxSize: ""
  postgresql:
    # A Secret with a postgresql:// URL. Without it, the store is a SQLite file.
    secretName: ""
    secretKey: uri
  # For SQLite.
  persistence:
    # With false, the log is lost whenever the pod is replaced.
    enabled: true
    # Use block storage: SQLite's locks are not reliable on NFS. The default is the cluster's default class.
    storageClass: ""
    # A week of about 250 apps. It also bounds the store when enabled is false.
    size: 5Gi
    # A claim of your own, instead of one made by the chart.
    existingClaim: ""

routing:
  # With false, the operator gets no rights to Jobs, and routes none.
  enabled: true

# Trains models from the log: a sidecar with SQLite, a CronJob with PostgreSQL. Without it, queueing decides.
trainer:
  enabled: false
  image:
    # Build the Dockerfile with --target trainer.
    repository: apportion-trainer
    # The default is the operator's.
    tag: ""
  # For the sidecar, and for the CronJob.
  every: 6h
  schedule: "0 */6 * * *"
  # delay-aware, or sarsa for the paper's network.
  learner: delay-aware
  # The shortest log to train on. The default is 1200 windows.
  minHistory: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

# Kinds to scale besides Deployments and StatefulSets. Each needs a scale subresource with a selector.
scaleTargets: []
# - {apiGroup: argoproj.io, resource: rollouts}

rbac:
  # Whoever holds the built-in admin, edit or view role in a namespace gets the same rights to its
  # SLACurves and ManagedApps, and may promote its models. With false,
  # bind the chart's -edit and -view roles yourself.
  aggregateToDefaultRoles: true
  # For an install in Shadow mode only: no right to change any workload or Job.
  readOnly: false
  # The only Secrets that the operator may read. The default is any in its own namespace.
  secretNames: []

# `labels` are those by which your Prometheus or Grafana selects each, such as {release: kube-prometheus-stack}.
monitoring:
  # This and the rules need the Prometheus Operator's CRDs.
  serviceMonitor: {enabled: false, labels: {}}
  rules: {enabled: false, labels: {}}
  # A ConfigMap for Grafana's sidecar, labelled grafana_dashboard: "1". One serves all shards.
  dashboard: {enabled: false, labels: {}}

serviceAccount:
  annotations: {}

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

# Set runAsUser, runAsGroup and fsGroup to null where the platform assigns them, as OpenShift does.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
