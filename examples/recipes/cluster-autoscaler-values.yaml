# Values for the cluster autoscaler's chart, on AWS. Add your region and credentials.
cloudProvider: aws
autoscalingGroups:
- {name: shared-spot, minSize: 0, maxSize: 4}
- {name: shared-on-demand, minSize: 0, maxSize: 8}
extraArgs:
  expander: priority
expanderPriorities: |-  # The order of the pool's tiers.
  20:
  - shared-spot
  10:
  - shared-on-demand
