# Generated from models/apportion_models/specs by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: capacitypools.apportion.dev
spec:
  group: apportion.dev
  scope: Cluster
  names:
    kind: CapacityPool
    plural: capacitypools
    singular: capacitypool
    categories:
    - apportion
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Allocated
      type: string
      jsonPath: .status.summary
    - name: Apps
      type: integer
      jsonPath: .status.apps
    - name: Policy
      type: string
      jsonPath: .spec.policy
      priority: 1
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: Capacity that applications share, and the Prometheus that measures them.
        required:
        - spec
        properties:
          spec:
            description: Capacity that applications share, and the Prometheus that measures them.
            properties:
              capacity:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  maxLength: 30
                  minimum: 0
                  pattern: ^([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                  x-kubernetes-int-or-string: true
                maxProperties: 16
                minProperties: 1
                type: object
                description: The resources to share, such as cpu, memory or nvidia.com/gpu.
              nodeSelector:
                properties:
                  matchLabels:
                    additionalProperties:
                      type: string
                    maxProperties: 32
                    type: object
                    description: Labels that must all be present with these values.
                  matchExpressions:
                    items:
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          minLength: 1
                          type: string
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 63
                            type: string
                          maxItems: 256
                          type: array
                          description: The values, for In and NotIn.
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                    maxItems: 32
                    type: array
                    description: Requirements that must all hold.
                type: object
                description: Selects nodes, in place of a fixed capacity. The pool shares what other pods leave
                  free on them.
              pricePerHour:
                additionalProperties:
                  maximum: 1000000000
                  minimum: 0
                  type: number
                default:
                  cpu: 0.04
                  memory: 0.005
                  nvidia.com/gpu: 2
                description: Prices per core, per GiB and per device. A resource that is not listed is free.
                maxProperties: 16
                type: object
              burst:
                items:
                  properties:
                    capacity:
                      additionalProperties:
                        anyOf:
                        - type: integer
                        - type: string
                        maxLength: 30
                        minimum: 0
                        pattern: ^([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                      description: The most resources that the node autoscaler may add at this price.
                      maxProperties: 16
                      minProperties: 1
                      type: object
                    pricePerHour:
                      additionalProperties:
                        maximum: 1000000000
                        minimum: 0
                        type: number
                      description: The full prices of these nodes per core, GiB and device. A resource that is not
                        listed has the pool's price.
                      maxProperties: 16
                      type: object
                    startupTime:
                      default: 3m
                      description: How long a Pending pod waits until the node autoscaler has added one of these
                        nodes.
                      maxLength: 20
                      type: string
                      x-kubernetes-validations:
                      - message: must be a positive duration such as 250ms, 15s or 72h
                        rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) > duration('0s')
                  required:
                  - capacity
                  type: object
                maxItems: 8
                type: array
                description: The capacity that a node autoscaler may add beyond the pool's own, in tiers of one
                  price each. List the cheapest tier first.
              policy:
                default: Hybrid
                description: With Hybrid, a trained model decides once it has been promoted, that is, put in charge.
                  With Queueing, only the built-in models ever scale apps and route Jobs.
                enum:
                - Hybrid
                - Queueing
                type: string
              promotion:
                default: Automatic
                description: With Automatic, the trainer puts a model in charge once it has proved better. With
                  Manual, the model waits for `apportion models promote`.
                enum:
                - Automatic
                - Manual
                type: string
              interval:
                default: 15s
                description: The time from one round of decisions to the next.
                maxLength: 20
                type: string
                x-kubernetes-validations:
                - message: must be a positive duration such as 250ms, 15s or 72h
                  rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) > duration('0s')
              suspend:
                default: false
                description: With true, the operator scales no workload and routes no Job in this pool. It still
                  makes recommendations.
                type: boolean
              prometheus:
                properties:
                  url:
                    description: The server's address, with any path prefix and without credentials.
                    maxLength: 2048
                    pattern: ^https?://[^\s/?#@]+(/[^\s?#]*)?$
                    type: string
                  window:
                    default: 60s
                    description: The range over which every rate is computed. Make it at least four scrape intervals.
                    maxLength: 20
                    type: string
                    x-kubernetes-validations:
                    - message: must be a positive duration such as 250ms, 15s or 72h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) > duration('0s')
                  timeout:
                    maxLength: 20
                    type: string
                    x-kubernetes-validations:
                    - message: must be a positive duration such as 250ms, 15s or 72h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) > duration('0s')
                    description: How long one round of decisions waits for its queries. The default is two thirds
                      of the pool's interval.
                  queryDelay:
                    maxLength: 20
                    pattern: ^([0-9]+([.][0-9]+)?(ms|s|m|h))+$
                    type: string
                    description: Moves all queries this far back in time, for samples that arrive late. With or
                      without it, the operator measures each app's remaining delay, and allows for up to one window
                      of it.
                  namespaceLabel:
                    default: namespace
                    description: The label that holds a series' namespace. An app reads only series of its own namespace,
                      unless this is "".
                    maxLength: 128
                    pattern: ^([a-zA-Z_][a-zA-Z0-9_]*)?$
                    type: string
                  secretRef:
                    properties:
                      name:
                        description: The name of the resource.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                    description: A Secret in the operator's namespace with which to log in. Its keys may be token,
                      username, password, ca.crt, tls.crt, tls.key and header.NAME.
                  headers:
                    additionalProperties:
                      maxLength: 1024
                      pattern: ^[!-~]([ -~]*[!-~])?$
                      type: string
                    maxProperties: 16
                    type: object
                    description: HTTP headers to send that need not be kept secret, such as X-Scope-OrgID.
                required:
                - url
                type: object
                x-kubernetes-validations:
                - fieldPath: .queryDelay
                  message: must be at most 1h
                  rule: '!has(self.queryDelay) || duration(self.queryDelay) <= duration(''1h'')'
                - fieldPath: .headers
                  message: keys must be header names, and Authorization belongs in the Secret
                  rule: '!has(self.headers) || self.headers.all(k, k.matches(''^[A-Za-z0-9_-]+$'') && !k.matches(''(?i)^authorization$''))'
                description: Where the apps' metrics are read.
              tenants:
                items:
                  properties:
                    namespaceSelector:
                      properties:
                        matchLabels:
                          additionalProperties:
                            type: string
                          maxProperties: 32
                          type: object
                          description: Labels that must all be present with these values.
                        matchExpressions:
                          items:
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                minLength: 1
                                type: string
                              operator:
                                description: How the label relates to the values.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                items:
                                  maxLength: 63
                                  type: string
                                maxItems: 256
                                type: array
                                description: The values, for In and NotIn.
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .values
                              message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values)
                                > 0)
                          maxItems: 32
                          type: array
                          description: Requirements that must all hold.
                      type: object
                      description: The namespaces that this entry admits. An empty selector admits all.
                    maxValuePerHour:
                      maximum: 1000000000
                      minimum: 0
                      type: number
                      description: Keeps a team from winning capacity by inflating its penalties. If the most that
                        a namespace's apps can lose per hour adds up to more than this, their SLACurves are scaled
                        down to fit.
                    maxResources:
                      additionalProperties:
                        anyOf:
                        - type: integer
                        - type: string
                        maxLength: 30
                        minimum: 0
                        pattern: ^([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                      maxProperties: 16
                      minProperties: 1
                      type: object
                      description: The most resources that the apps and routed Jobs of each namespace are given,
                        even if their minReplicas ask for more.
                    allowRawQueries:
                      default: true
                      description: With false, an app may not have PromQL of its own, with which it could read other
                        namespaces' series.
                      type: boolean
                  required:
                  - namespaceSelector
                  type: object
                maxItems: 64
                minItems: 1
                type: array
                description: The namespaces that may use the pool, and their caps. A namespace gets the first entry
                  that matches it. Without this list, every namespace may use the pool, with no cap.
              pinnedRoutingModel:
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                description: The trained RoutingModel that routes Jobs, even if another is promoted. With "hand-index",
                  the built-in formula routes them. While this is set, no new model is tried on live Jobs.
            required:
            - prometheus
            type: object
            x-kubernetes-validations:
            - message: set exactly one of capacity, nodeSelector
              rule: '[has(self.capacity), has(self.nodeSelector)].exists_one(given, given)'
            - fieldPath: .interval
              message: must be at least 1s
              rule: duration(self.interval) >= duration('1s')
            - fieldPath: .prometheus.window
              message: must be at least as long as interval, or traffic between ticks goes unseen
              rule: duration(self.prometheus.window) >= duration(self.interval)
          status:
            description: How the pool is shared.
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that this status describes.
              conditions:
                description: Ready is always present. Stalled is present only while a person must act.
                items:
                  properties:
                    type:
                      description: What the condition is about.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: The cause, as one word.
                      type: string
                    message:
                      description: The cause and the mend, for people.
                      type: string
                    observedGeneration:
                      type: integer
                      description: The generation of the spec that was judged.
                    lastTransitionTime:
                      format: date-time
                      type: string
                      description: When status last changed.
                  required:
                  - type
                  - status
                  - reason
                  - message
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              capacity:
                additionalProperties:
                  type: string
                description: What there is to share.
                type: object
              allocated:
                additionalProperties:
                  type: string
                description: The sum of the apps' shares.
                type: object
              wanted:
                additionalProperties:
                  type: string
                description: What the apps would take, were the pool unlimited.
                type: object
              heldByJobs:
                additionalProperties:
                  type: string
                type: object
                description: What routed, unfinished Jobs have taken. Absent when there are none.
              wantedByJobs:
                additionalProperties:
                  type: string
                type: object
                description: What the waiting Jobs that bid would take. Absent when there are none.
              setAsideForJobs:
                additionalProperties:
                  type: string
                type: object
                description: The part of that which they have won.
              jobBids:
                items:
                  properties:
                    job:
                      description: As namespace/name.
                      type: string
                    size:
                      additionalProperties:
                        type: string
                      description: What all of its pods would take.
                      type: object
                    valuePerHour:
                      description: What it offers for that room.
                      type: number
                  required:
                  - job
                  - size
                  - valuePerHour
                  type: object
                type: array
                description: The 16 highest of their bids, when this status last changed.
              rented:
                additionalProperties:
                  type: string
                type: object
                description: The part of capacity that is bought from burst tiers. Absent when there is none.
              ownNodes:
                additionalProperties:
                  type: string
                type: object
                description: 'With a nodeSelector: what the nodes offered when renting began. Whatever they offer
                  beyond that is rented.'
              apps:
                type: integer
                description: How many ManagedApps name this pool.
              summary:
                type: string
                description: Allocated against capacity, in words.
            type: object
            default:
              observedGeneration: -1
