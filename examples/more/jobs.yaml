# Two node pools as sites of the pool "shared", and a CronJob whose Jobs are routed between them.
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
apiVersion: batch/v1
kind: CronJob
metadata: {name: invoices, namespace: shop}
spec:
  schedule: "*/5 * * * *"
  jobTemplate:
    metadata:
      labels: {apportion.dev/pool: shared}
      annotations: {apportion.dev/origin: on-demand}   # Optional: the site that holds its data.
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
