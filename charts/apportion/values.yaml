# docs/install.md explains these values. The chart refuses a value that it does not know.

image:
  # No image is published. Build the Dockerfile, push the image to your registry, and name it here.
  repository: apportion
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The number of operator pods. 0 stops the operator. More than 1 needs store.postgresql: one pod then scales the apps,
# and the others stand by to take over.
replicas: 1
# A label selector, such as shard=a. The release then manages only the CapacityPools that match, so that several
# releases can divide a large cluster among them. Install all such releases in one namespace.
poolSelector: ""

# The store is the operator's database. It holds a log of every decision, the hourly totals that `apportion report`
# reads, and what the operator has learned about each app.
store:
  # How long each row of the log of decisions is kept. The hourly totals are kept for at least 400 days.
  retention: 168h
  # The most room that a SQLite store may take, such as 20Gi. To stay within it, the operator deletes the oldest rows
  # early. The default is persistence.size, or with an existingClaim all that the claim's file system has free.
  maxSize: ""
  postgresql:
    # The name of a Secret that holds a postgresql:// URL. Without it, the store is a SQLite file.
    secretName: ""
    # The key of that URL in the Secret.
    secretKey: uri
  # The volume of a SQLite store. It is not used with PostgreSQL.
  persistence:
    # With false, the store is on an emptyDir, and is lost whenever the pod is replaced.
    enabled: true
    # Use block storage, because SQLite's locks are not reliable on NFS. The default is the cluster's default class.
    storageClass: ""
    # 5Gi holds a week's log of about 250 apps. This size also limits the store when enabled is false.
    size: 5Gi
    # The name of a PersistentVolumeClaim of your own, to use in place of the one that the chart makes.
    existingClaim: ""

routing:
  # Whether the operator may send Jobs to the node pool where they will finish soonest. It touches only Jobs that have
  # the label apportion.dev/pool. With false, it gets no permissions on Jobs.
  enabled: true

# The trainer is optional. It trains a model of each app from the log of decisions. Without it, the operator's built-in
# models decide, which need no training. It runs as a sidecar with SQLite, and as a CronJob with PostgreSQL.
trainer:
  enabled: false
  image:
    # Build this image from the Dockerfile with --target trainer.
    repository: apportion-trainer
    # The default is the operator's tag.
    tag: ""
  # How often the sidecar trains.
  every: 6h
  # When the CronJob trains.
  schedule: "0 */6 * * *"
  # The method of training: delay-aware, or sarsa for the network of Tesauro et al. (2006). See docs/training.md.
  learner: delay-aware
  # The shortest log to train on, such as 48h. The default is 1200 times the pool's prometheus.window, which is 20h
  # with the default window.
  minHistory: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

# The kinds of workload that the operator may scale besides Deployments and StatefulSets. Each must have a scale
# subresource with a selector.
scaleTargets: []
# - {apiGroup: argoproj.io, resource: rollouts}

rbac:
  # With true, whoever has the built-in admin or edit role in a namespace may edit its SLACurves and ManagedApps and put
  # its trained models in charge, and the view role may read them. With false, bind the chart's ClusterRoles that end
  # in -edit and -view yourself.
  aggregateToDefaultRoles: true
  # With true, the operator may change no workload and no Job, so it can only recommend replica counts (Shadow mode).
  readOnly: false
  # The only Secrets that the operator may read, to log in to Prometheus. The default is any in its own namespace.
  secretNames: []

# Monitoring of the operator itself. In each entry, set `labels` to those by which your Prometheus or Grafana selects
# the resource, such as {release: kube-prometheus-stack}.
monitoring:
  # A ServiceMonitor that scrapes the operator. It needs the Prometheus Operator's CRDs.
  serviceMonitor: {enabled: false, labels: {}}
  # A PrometheusRule with the alerts of docs/runbook.md. It needs those CRDs too.
  rules: {enabled: false, labels: {}}
  # A ConfigMap with a dashboard for Grafana's sidecar, labelled grafana_dashboard: "1". With several releases, enable
  # it in only one.
  dashboard: {enabled: false, labels: {}}

serviceAccount:
  annotations: {}

# The operator's requests and limits.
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
