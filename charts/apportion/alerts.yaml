# A Prometheus rule file, once RELEASE is replaced by the label matchers of one release's pods.
# No result names a pod, so that an alert stays the same one when the leader changes.
groups:
- name: apportion
  rules:
  - alert: ApportionNoLeader
    expr: max by (namespace, job) (apportion_leader{RELEASE}) == 0 or absent(apportion_leader{RELEASE})
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No operator of {{ $labels.namespace }}/{{ $labels.job }} leads, or none is scraped.
      description: Replica counts stay as they are and new Jobs wait. Read the pods' logs.

  # An app that someone has scaled to 0 is held on purpose.
  - alert: ApportionAppsHeld
    expr: sum by (namespace, job, pool, reason) (rate(apportion_holds_total{RELEASE, reason!="ScaledToZero"}[3m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Apps in pool {{ $labels.pool }} are not being scaled, because of {{ $labels.reason }}.
      description: kubectl get managedapps -A -o wide names the apps and the cause.

  - alert: ApportionTickErrors
    expr: sum by (namespace, job, pool) (rate(apportion_tick_errors_total{RELEASE}[10m])) > 0
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: Errors are cutting the ticks of pool {{ $labels.pool }} short.
      description: The operator's log has the traceback. Suspend the pool if counts look wrong.

  - alert: ApportionSlowTicks
    expr: >-
      histogram_quantile(0.9,
      sum by (namespace, job, pool, le) (rate(apportion_tick_duration_seconds_bucket{RELEASE}[5m]))) > 10
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: More than a tenth of the ticks of pool {{ $labels.pool }} take over 10 s.
      description: Check Prometheus' load and the operator's CPU, or shard.

  - alert: ApportionNotLogging
    expr: >-
      sum by (namespace, job, pool) (rate(apportion_transitions_total{RELEASE, outcome="lost"}[3m])) > 0
      or sum by (namespace, job, pool) (rate(apportion_job_decisions_lost_total{RELEASE}[3m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The store is not taking the log of pool {{ $labels.pool }}.
      description: Scaling goes on. The pool's Logging condition has the error.

  - alert: ApportionPoolOvercommitted
    expr: >-
      max by (namespace, job, pool, resource) (apportion_pool_allocated{RELEASE})
      > max by (namespace, job, pool, resource) (apportion_pool_capacity{RELEASE})
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Minimums, pins and held apps take more {{ $labels.resource }} than pool {{ $labels.pool }} has.
      description: Add capacity, or lower them.

  - alert: ApportionPodsStuck
    expr: max by (namespace, job, pool, app_namespace, app_name) (apportion_stuck_pods{RELEASE, reason!="WaitingForNode"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Pods of {{ $labels.app_namespace }}/{{ $labels.app_name }} in pool {{ $labels.pool }} are stuck.
      description: They get no node, do not turn Ready or do not end. The app's PodsHealthy condition has the cause.

  - alert: ApportionNoNodeCame
    expr: max by (namespace, job, pool) (apportion_apps_without_nodes{RELEASE}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The rented nodes that pool {{ $labels.pool }} asked for did not come.
      description: It shares the nodes that it has. Check the node autoscaler and its limits.

  - alert: ApportionQueueStalled
    expr: max by (namespace, job, pool, app_namespace, app_name) (apportion_queue_stalled{RELEASE}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Messages wait for {{ $labels.app_namespace }}/{{ $labels.app_name }} in pool {{ $labels.pool }}, and more workers do not help.
      description: Look for a message that fails again and again, one overloaded partition, or a slow dependency.

  # The delay lets a new replica load its model. An app with a lone curve of Latency has no such series.
  - alert: ApportionObjectiveMissed
    expr: max by (namespace, job, pool, app_namespace, app_name, curve) (apportion_objective_met{RELEASE}) == 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: SLACurve {{ $labels.curve }} is missed by {{ $labels.app_namespace }}/{{ $labels.app_name }} in pool {{ $labels.pool }}.
      description: apportion explain names the limit that binds, and apportion plan prices more capacity.

  - alert: ApportionJobsWaiting
    expr: max by (namespace, job, pool) (apportion_jobs_waiting{RELEASE}) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: The queue of pool {{ $labels.pool }} does not empty, and holds {{ $value }} Jobs.
      description: apportion explain --job says why one waits.
