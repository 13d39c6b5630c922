# Two node pools as sites of the pool "shared", and a CronJob whose Jobs are routed between them, and bid for room.
apiVersion: apportion.dev/v1alpha1
kind: PlacementSite
metadata: {name: on-demand}
spec:
  poolRef: {name: shared}
  nodeLabels: {pool: a}
---
apiVersion: apportion.dev/v1alpha1
kind: PlacementSite
metadata: {name: spot}
spec:
  poolRef: {name: shared}
  nodeLabels: {pool: b}
  tolerations: [{key: spot, operator: Exists, effect: NoSchedule}]
  pricePerHour: {cpu: 0.015}
  transferTime: 20s
  maxJobs: 10
---
apiVersion: apportion.dev/v1alpha1
kind: SLACurve
metadata: {name: invoices, namespace: shop}
spec:
  objective: {latency: 30m, penaltyPerHour: 5}   # For a Job, the latency runs from its creation to its completion.
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: invoices, namespace: shop}
spec:
  schedule: "*/5 * * * *"
  jobTemplate:
    metadata:
      labels: {apportion.dev/pool: shared}
      annotations:
        apportion.dev/origin: on-demand   # Optional: the site that holds its data.
        apportion.dev/sla: invoices       # Optional: what lateness costs.
    spec:
      suspend: true   # The Job's, not the CronJob's.
      template:
        spec:
          restartPolicy: Never
          securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
          containers:
          - name: main
            image: apportion:dev
            command: [sleep, "5"]
            resources: {requests: {cpu: 100m}}
            securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
