# Generated from models/apportion_models/specs by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: managedapps.apportion.dev
spec:
  group: apportion.dev
  scope: Namespaced
  names:
    kind: ManagedApp
    plural: managedapps
    singular: managedapp
    categories:
    - apportion
    shortNames:
    - mapp
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Pool
      type: string
      jsonPath: .spec.poolRef.name
    - name: Mode
      type: string
      jsonPath: .spec.mode
    - name: Current
      type: integer
      jsonPath: .status.currentReplicas
    - name: Desired
      type: integer
      jsonPath: .status.desiredReplicas
    - name: Recommended
      type: integer
      jsonPath: .status.recommendedReplicas
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Model
      type: string
      jsonPath: .status.decision.model
      priority: 1
    - name: Binds
      type: string
      jsonPath: .status.decision.objectives[?(@.binds==true)].curve
      priority: 1
    - name: Reason
      type: string
      jsonPath: .status.reason
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: A workload whose replicas come from a CapacityPool, according to an SLACurve.
        required:
        - spec
        properties:
          spec:
            description: A workload whose replicas come from a CapacityPool, according to an SLACurve.
            properties:
              poolRef:
                properties:
                  name:
                    description: The name of the resource.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
                description: The CapacityPool from which the app gets its replicas.
              slaRef:
                properties:
                  name:
                    description: The name of the resource.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
                description: The SLACurve, in this namespace, that says what it costs when the app is too slow.
              slaRefs:
                items:
                  properties:
                    name:
                      description: The name of the resource.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 4
                minItems: 1
                type: array
                description: Several SLACurves, in place of slaRef. An app that misses two of them pays both penalties.
              mode:
                default: Shadow
                description: In Shadow mode, the operator only recommends a replica count. In Active mode, it scales
                  the workload.
                enum:
                - Shadow
                - Active
                type: string
              scaleTargetRef:
                properties:
                  apiVersion:
                    default: apps/v1
                    description: The workload's API version.
                    maxLength: 316
                    pattern: ^([a-z0-9][-a-z0-9.]*/)?v[0-9][a-z0-9]*$
                    type: string
                  kind:
                    description: 'The workload''s kind: Deployment, StatefulSet, or another kind with a scale subresource.'
                    maxLength: 63
                    pattern: ^[A-Z][A-Za-z0-9]*$
                    type: string
                  name:
                    description: The workload's name, in this namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - kind
                - name
                type: object
                description: The workload to scale.
              minReplicas:
                default: 1
                description: The fewest replicas to run. It may be 0 only with a queue, a demand query, a batch
                  curve, or a schedule whose maxReplicas is 0.
                maximum: 10000
                minimum: 0
                type: integer
              maxReplicas:
                description: The most replicas to run.
                maximum: 10000
                minimum: 1
                type: integer
              schedules:
                items:
                  properties:
                    start:
                      description: When the schedule begins, in cron's five fields, such as "45 8 * * 1-5".
                      maxLength: 256
                      pattern: ^\s*[-0-9A-Za-z*?,/#]+(\s+[-0-9A-Za-z*?,/#]+){4}\s*$
                      type: string
                    end:
                      description: When the schedule ends, in the same form.
                      maxLength: 256
                      pattern: ^\s*[-0-9A-Za-z*?,/#]+(\s+[-0-9A-Za-z*?,/#]+){4}\s*$
                      type: string
                    timeZone:
                      default: UTC
                      description: The zone of both times, such as Europe/London.
                      maxLength: 64
                      pattern: ^[A-Za-z][-+_A-Za-z0-9]*(/[-+_A-Za-z0-9]+)*$
                      type: string
                    minReplicas:
                      maximum: 10000
                      minimum: 0
                      type: integer
                      description: The fewest replicas while the schedule applies. They are started early enough
                        to be Ready when it begins.
                    maxReplicas:
                      maximum: 10000
                      minimum: 0
                      type: integer
                      description: The most replicas while the schedule applies, even if that is below the app's
                        minReplicas. 0 stops the app.
                  required:
                  - start
                  - end
                  type: object
                  x-kubernetes-validations:
                  - message: set minReplicas, maxReplicas or both
                    rule: has(self.minReplicas) || has(self.maxReplicas)
                  - fieldPath: .minReplicas
                    message: must not be above maxReplicas
                    rule: '!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas'
                  - fieldPath: .end
                    message: must differ from start
                    rule: self.start != self.end
                maxItems: 16
                type: array
                description: A different minimum or maximum of replicas for certain times, such as a sale or the
                  night.
              replicaResources:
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
                description: The resources that one replica takes, if its pods do not show them all. Resources that
                  are not listed are read from its pods.
              metrics:
                properties:
                  preset:
                    enum:
                    - istio
                    - linkerd
                    - envoy
                    - ingress-nginx
                    - traefik
                    - opentelemetry
                    - spring
                    - vllm
                    - knative
                    - fastapi
                    - grpc
                    - sglang
                    type: string
                    description: A source of metrics that Apportion knows. It supplies the histogram, its unit,
                      its labels and its failures. Set exactly one of preset, histogram, queries, queue and demand.
                  reportedAs:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: The name by which a preset's metrics know the app, such as the name of its Service
                      or route. The default is the workload's name.
                  histogram:
                    maxLength: 256
                    pattern: ^[a-zA-Z_:][a-zA-Z0-9_:]*$
                    type: string
                    description: The name of the app's histogram of request latency, without _bucket, _sum or _count.
                  native:
                    default: false
                    description: True if Prometheus stores the histogram as a native one, without _bucket series.
                    type: boolean
                  namespaceLabel:
                    maxLength: 128
                    pattern: ^[a-zA-Z_][a-zA-Z0-9_]*$
                    type: string
                    description: The label that holds the app's namespace, such as exported_namespace. The default
                      is the preset's or pool's.
                  unit:
                    default: seconds
                    description: The unit of the histogram, or of the latency queries.
                    enum:
                    - seconds
                    - milliseconds
                    type: string
                  matchLabels:
                    additionalProperties:
                      maxLength: 1024
                      type: string
                    maxProperties: 16
                    type: object
                    description: The labels that select this app's series of the histogram. With a preset, a queue
                      or CPU use, they narrow what is selected anyway.
                  exclude:
                    items:
                      properties:
                        label:
                          description: A label that tells requests apart, such as handler.
                          maxLength: 128
                          pattern: ^[a-zA-Z_][a-zA-Z0-9_]*$
                          type: string
                        regex:
                          description: The values of that label to leave out, such as "/healthz|/export.*". It must
                            match the whole value.
                          maxLength: 1024
                          minLength: 1
                          type: string
                      required:
                      - label
                      - regex
                      type: object
                    maxItems: 16
                    type: array
                    description: Requests to leave out, such as health probes, or a route that is always slow.
                  failures:
                    properties:
                      counter:
                        maxLength: 256
                        pattern: ^[a-zA-Z_:][a-zA-Z0-9_:]*$
                        type: string
                        description: A counter of the same requests, such as http_requests_total. Set it if the
                          histogram has no label for failures.
                      label:
                        description: The label of the histogram, or of the counter, that tells failures apart, such
                          as code.
                        maxLength: 128
                        pattern: ^[a-zA-Z_][a-zA-Z0-9_]*$
                        type: string
                      regex:
                        description: The values of that label that count as failed, such as "5..".
                        maxLength: 256
                        minLength: 1
                        type: string
                    required:
                    - label
                    - regex
                    type: object
                    description: How to tell failed requests from others. Without it, a fast error looks like a
                      fast reply.
                  queries:
                    properties:
                      requestsPerSecond:
                        description: Requests per second across all replicas, failed ones included.
                        maxLength: 4096
                        minLength: 1
                        type: string
                      meanLatency:
                        description: The mean latency of requests that succeeded.
                        maxLength: 4096
                        minLength: 1
                        type: string
                      percentileLatency:
                        maxLength: 4096
                        minLength: 1
                        type: string
                        description: The latency of requests that succeeded, at the SLACurve's percentile. It is
                          needed if the curve has one.
                      failuresPerSecond:
                        maxLength: 4096
                        minLength: 1
                        type: string
                        description: Failed requests per second across all replicas.
                    required:
                    - requestsPerSecond
                    - meanLatency
                    type: object
                    description: Your own PromQL, in place of a histogram. Each query must return one value.
                  queue:
                    properties:
                      preset:
                        enum:
                        - rabbitmq
                        - kafka
                        - redis
                        - celery
                        - sqs
                        - nats
                        type: string
                        description: A broker that Apportion knows, whose exporter's metrics it reads. Set either
                          this or backlog.
                      name:
                        maxLength: 1024
                        minLength: 1
                        type: string
                        description: 'With a preset: the name of the queue, topic, list or stream.'
                      group:
                        maxLength: 1024
                        minLength: 1
                        type: string
                        description: The consumer group of a Kafka topic or a Redis stream, or the consumer of a
                          NATS stream.
                      period:
                        maxLength: 20
                        type: string
                        x-kubernetes-validations:
                        - message: must be a positive duration such as 250ms, 15s or 72h
                          rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) > duration('0s')
                        description: 'With sqs: the period over which the exporter sums CloudWatch''s counts. The
                          default is 5m, as in YACE.'
                      backlog:
                        maxLength: 4096
                        minLength: 1
                        type: string
                        description: PromQL for the number of messages that wait, for a broker that has no preset.
                      arrivalsPerSecond:
                        maxLength: 4096
                        minLength: 1
                        type: string
                        description: PromQL for the messages that are published each second.
                      completionsPerSecond:
                        maxLength: 4096
                        minLength: 1
                        type: string
                        description: PromQL for the messages that are finished each second.
                      inFlight:
                        maxLength: 4096
                        minLength: 1
                        type: string
                        description: PromQL for the messages that workers have taken and not yet finished.
                      maxConsumers:
                        maximum: 10000
                        minimum: 1
                        type: integer
                        description: The most workers that can read at once, which is the number of partitions.
                          The preset kafka finds it itself.
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of preset, backlog
                      rule: '[has(self.preset), has(self.backlog)].exists_one(given, given)'
                    - fieldPath: .name
                      message: must be set with a preset, and only then
                      rule: has(self.name) == has(self.preset)
                    - fieldPath: .group
                      message: applies to the presets kafka, redis and nats
                      rule: '!has(self.group) || has(self.preset) && self.preset in [''kafka'', ''redis'', ''nats'']'
                    - fieldPath: .period
                      message: applies to the preset sqs
                      rule: '!has(self.period) || has(self.preset) && self.preset == ''sqs'''
                    description: 'For workers: the queue whose messages they take. The SLACurve judges how long
                      the oldest message has waited.'
                  demand:
                    properties:
                      cpuUtilization:
                        maximum: 100000
                        minimum: 1
                        type: integer
                        description: The CPU that the average pod should use, as a percentage of its request.
                      cpuPerReplica:
                        maximum: 10000
                        minimum: 0.001
                        type: number
                        description: The cores that the average pod should use. Set it in place of cpuUtilization.
                      query:
                        maxLength: 4096
                        minLength: 1
                        type: string
                        description: PromQL for the app's total demand, in any unit. Set it, with perReplica, in
                          place of a CPU target.
                      perReplica:
                        exclusiveMinimum: true
                        maximum: 1000000000000
                        type: number
                        description: 'With a query: how much of that demand one replica should carry.'
                        minimum: 0
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of cpuUtilization, cpuPerReplica, query
                      rule: '[has(self.cpuUtilization), has(self.cpuPerReplica), has(self.query)].exists_one(given,
                        given)'
                    - fieldPath: .perReplica
                      message: must be set with a query, and only then
                      rule: has(self.perReplica) == has(self.query)
                    description: Scales the app on CPU use or on a query, as an HPA would. If the app lacks a share
                      of the replicas that it needs, it loses that share of its SLACurve's penalty.
                  whenEmpty:
                    default: Hold
                    description: What it means if Prometheus has no series for the app. With Hold, data is missing,
                      and the app keeps its replicas. With Idle, the app has no traffic.
                    enum:
                    - Hold
                    - Idle
                    type: string
                  livenessQuery:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: PromQL for one value that shows whether the app is scraped. While it is above 0,
                      an app without series counts as idle.
                type: object
                x-kubernetes-validations:
                - message: set exactly one of histogram, queries, preset, queue, demand
                  rule: '[has(self.histogram), has(self.queries), has(self.preset), has(self.queue), has(self.demand)].exists_one(given,
                    given)'
                - message: native, exclude and failures apply to requests, and not to a queue or to demand
                  rule: '!(has(self.queue) || has(self.demand)) || !(self.native || has(self.exclude) || has(self.failures))'
                - message: matchLabels and namespaceLabel do not apply to a query; write them into the PromQL
                  rule: '!(has(self.queue) && has(self.queue.backlog) || has(self.demand) && has(self.demand.query))
                    || !(has(self.matchLabels) || has(self.namespaceLabel))'
                - fieldPath: .reportedAs
                  message: applies to a preset; with a histogram, use matchLabels
                  rule: '!has(self.reportedAs) || has(self.preset)'
                - fieldPath: .queries
                  message: native and namespaceLabel apply to a histogram or a preset
                  rule: '!has(self.queries) || !(self.native || has(self.namespaceLabel))'
                - fieldPath: .histogram
                  message: name the histogram without its _bucket suffix
                  rule: '!has(self.histogram) || !self.histogram.endsWith(''_bucket'')'
                - fieldPath: .matchLabels
                  message: keys must be Prometheus label names (letters, digits and _), other than le
                  rule: '!has(self.matchLabels) || self.matchLabels.all(k, k != ''le'' && k.matches(''^[a-zA-Z_][a-zA-Z0-9_]*$''))'
                - fieldPath: .queries
                  message: matchLabels and failures apply to a histogram; with queries, write them into the PromQL
                  rule: '!has(self.queries) || !(has(self.matchLabels) || has(self.failures))'
                - fieldPath: .exclude
                  message: applies to a histogram or a preset; with queries, write it into the PromQL
                  rule: '!has(self.queries) || !has(self.exclude)'
                - fieldPath: .exclude
                  message: cannot go by le, which names the histogram's buckets
                  rule: '!has(self.exclude) || self.exclude.all(entry, entry.label != ''le'')'
                description: Where to read the app's requests, queue or demand. It is needed unless the SLACurve
                  is a batch curve.
              queueing:
                properties:
                  model:
                    default: Adaptive
                    description: Adaptive learns from live data how much load a pod can carry. MM1 and MVA are textbook
                      queueing models, which assume that a pod serves one request at a time.
                    enum:
                    - Adaptive
                    - MM1
                    - MVA
                    type: string
                  customersQuery:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'For MVA: PromQL for the number of users, both those who wait for a reply and those
                      between two requests.'
                type: object
                x-kubernetes-validations:
                - fieldPath: .customersQuery
                  message: must be set with model MVA, and only then
                  rule: (self.model == 'MVA') == has(self.customersQuery)
                description: The built-in model that predicts the app's latency at each replica count. The default
                  is Adaptive.
              startupTime:
                maxLength: 20
                type: string
                x-kubernetes-validations:
                - message: must be a positive duration such as 250ms, 15s or 72h
                  rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) > duration('0s')
                description: How long a new replica takes to become Ready. The default is measured from live pods.
              behavior:
                properties:
                  scaleUp:
                    properties:
                      stabilizationWindowSeconds:
                        default: 0
                        description: The count moves only as far as every decision in this many past seconds would
                          have moved it.
                        maximum: 3600
                        minimum: 0
                        type: integer
                      selectPolicy:
                        default: Max
                        description: Max takes the policy that allows the most change, Min the least. Disabled allows
                          none.
                        enum:
                        - Max
                        - Min
                        - Disabled
                        type: string
                      policies:
                        items:
                          properties:
                            type:
                              description: Whether value counts pods or a percentage of them.
                              enum:
                              - Pods
                              - Percent
                              type: string
                            value:
                              description: The largest change in one period.
                              exclusiveMinimum: true
                              maximum: 1000000
                              type: integer
                              minimum: 0
                            periodSeconds:
                              description: The length of the period.
                              exclusiveMinimum: true
                              maximum: 1800
                              type: integer
                              minimum: 0
                          required:
                          - type
                          - value
                          - periodSeconds
                          type: object
                        maxItems: 8
                        minItems: 1
                        type: array
                        description: Limits on the rate of change.
                    type: object
                    description: Limits on growth. Without policies, an app gains at most 4 pods or 100 % in each
                      interval, whichever is more. Queue workers then have no limit.
                  scaleDown:
                    properties:
                      stabilizationWindowSeconds:
                        default: 0
                        description: The count moves only as far as every decision in this many past seconds would
                          have moved it.
                        maximum: 3600
                        minimum: 0
                        type: integer
                      selectPolicy:
                        default: Max
                        description: Max takes the policy that allows the most change, Min the least. Disabled allows
                          none.
                        enum:
                        - Max
                        - Min
                        - Disabled
                        type: string
                      policies:
                        items:
                          properties:
                            type:
                              description: Whether value counts pods or a percentage of them.
                              enum:
                              - Pods
                              - Percent
                              type: string
                            value:
                              description: The largest change in one period.
                              exclusiveMinimum: true
                              maximum: 1000000
                              type: integer
                              minimum: 0
                            periodSeconds:
                              description: The length of the period.
                              exclusiveMinimum: true
                              maximum: 1800
                              type: integer
                              minimum: 0
                          required:
                          - type
                          - value
                          - periodSeconds
                          type: object
                        maxItems: 8
                        minItems: 1
                        type: array
                        description: Limits on the rate of change.
                    type: object
                    description: Limits on shrinking. They apply even when another app needs the capacity.
                type: object
                description: Limits on how fast the count changes, as in a HorizontalPodAutoscaler.
              collapseGuard:
                properties:
                  dropPercent:
                    default: 80
                    description: By how many percent traffic must fall, within three of the pool's windows, to count
                      as a sudden loss.
                    maximum: 100
                    minimum: 10
                    type: integer
                  keepPercent:
                    default: 50
                    description: The percentage of its earlier replicas that the app then keeps.
                    maximum: 100
                    minimum: 1
                    type: integer
                  duration:
                    default: 30m
                    description: How long to keep them, unless the traffic returns first.
                    maxLength: 20
                    type: string
                    x-kubernetes-validations:
                    - message: must be a positive duration such as 250ms, 15s or 72h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) > duration('0s')
                type: object
                description: Keeps replicas through a sudden loss of traffic, such as a caller's outage. It is off
                  unless it is set.
              pinnedModel:
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                description: The trained ScalingModel to use, even if another is promoted. With "queueing", no trained
                  model is used.
            required:
            - poolRef
            - scaleTargetRef
            - maxReplicas
            type: object
            x-kubernetes-validations:
            - message: set exactly one of slaRef, slaRefs
              rule: '[has(self.slaRef), has(self.slaRefs)].exists_one(given, given)'
            - fieldPath: .slaRefs
              message: must not name an SLACurve twice
              rule: '!has(self.slaRefs) || self.slaRefs.all(a, self.slaRefs.exists_one(b, b.name == a.name))'
            - fieldPath: .minReplicas
              message: must not be above maxReplicas
              rule: self.minReplicas <= self.maxReplicas
            - fieldPath: .minReplicas
              message: 'may be 0 only with a queue, a demand query, a batch curve, or a schedule whose maxReplicas
                is 0: with no pods, traffic cannot be seen'
              rule: self.minReplicas > 0 || !has(self.metrics) || has(self.metrics.queue) || has(self.metrics.demand)
                && has(self.metrics.demand.query) || has(self.schedules) && self.schedules.exists(s, has(s.maxReplicas)
                && s.maxReplicas == 0)
            - fieldPath: .schedules
              message: no schedule's minReplicas may be above the app's maxReplicas
              rule: '!has(self.schedules) || self.schedules.all(s, !has(s.minReplicas) || s.minReplicas <= self.maxReplicas)'
          status:
            description: The decision as of writtenAt. Live values are in the operator's metrics.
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
              writtenAt:
                format: date-time
                type: string
                description: When the operator wrote this status. It does so when a count or a condition changes,
                  and otherwise seldom.
              refreshSeconds:
                type: number
                description: A working operator writes this status again within this time, even if nothing has changed.
              currentReplicas:
                type: integer
                description: The count in the workload's spec.
              desiredReplicas:
                type: integer
                description: The app's share of the pool. Equal to currentReplicas while the app is not being scaled.
              recommendedReplicas:
                type: integer
                description: The app's share if every Shadow app in the pool were Active.
              reason:
                type: string
                description: Why, in a sentence.
              workKind:
                type: string
                description: Requests, Tokens, Queue, Demand or Batch.
              scheduled:
                properties:
                  minReplicas:
                    description: The fewest replicas now. A floor shows here as soon as its pods must be started.
                    type: integer
                  maxReplicas:
                    description: The most replicas now.
                    type: integer
                required:
                - minReplicas
                - maxReplicas
                type: object
                description: The limits in force, while spec.schedules makes them differ from minReplicas and maxReplicas.
              readings:
                properties:
                  time:
                    description: When the queries were evaluated.
                    format: date-time
                    type: string
                  requestsPerSecond:
                    type: number
                    description: 'For an app that serves requests or a model: the total across all replicas, failed
                      requests included.'
                  failuresPerSecond:
                    type: number
                    description: Absent when failures cannot be seen.
                  latencySeconds:
                    type: number
                    description: The latency of successful requests at the first curve's percentile. Absent when
                      there were none.
                  backlogMessages:
                    type: number
                    description: 'For a queue: the messages that wait.'
                  inFlightMessages:
                    type: number
                    description: The messages that workers hold. Absent when the broker does not show them.
                  arrivalsPerSecond:
                    type: number
                    description: The messages that are published. It is an estimate when the broker does not show
                      them.
                  completionsPerSecond:
                    type: number
                    description: The messages that are finished. Absent when the broker does not show them.
                  waitSeconds:
                    type: number
                    description: The age of the oldest message that waits. It is an estimate when the broker does
                      not show it.
                  demandedReplicas:
                    type: number
                    description: 'For demand: the total, divided by what one replica should carry.'
                  promptTokensPerSecond:
                    type: number
                    description: 'For a model server: the tokens of prompts that were read, without those that came
                      from a cache.'
                  generatedTokensPerSecond:
                    type: number
                    description: The tokens of replies.
                  runningRequests:
                    type: number
                    description: The requests in its batches, on average.
                  waitingRequests:
                    type: number
                    description: The requests that wait for a place in a batch.
                  kvCacheShare:
                    type: number
                    description: How full its KV caches are, from 0 to 1. Absent when the metrics do not show it.
                  readyReplicas:
                    description: The pods that were Ready.
                    type: integer
                required:
                - time
                - readyReplicas
                type: object
                description: The readings behind the decision.
              decision:
                properties:
                  time:
                    description: When the decision was made.
                    format: date-time
                    type: string
                  policy:
                    description: The policy that chose.
                    type: string
                  model:
                    description: The queueing model or the ScalingModel that drew the curve.
                    type: string
                  alternative:
                    properties:
                      policy:
                        description: The policy that did not choose.
                        type: string
                      model:
                        description: Its model.
                        type: string
                      wantedReplicas:
                        description: The count that it would have asked for.
                        type: integer
                    required:
                    - policy
                    - model
                    - wantedReplicas
                    type: object
                    description: What the other policy would have done, for an app that has a model.
                  wantedReplicas:
                    description: The best count within minReplicas and maxReplicas, were the pool unlimited.
                    type: integer
                  limit:
                    type: string
                    description: The limit that bound, if any.
                  pricePerReplicaHour:
                    description: What one replica costs.
                    type: number
                  startupSeconds:
                    description: The start-up time that was allowed for.
                    type: number
                  kneeRequestsPerSecond:
                    type: number
                    description: The load per replica at which the model expects half of the value to be lost.
                  workerMessagesPerSecond:
                    type: number
                    description: 'For a queue: what one busy replica has been learned to finish.'
                  learnedReplica:
                    properties:
                      stepSeconds:
                        description: What a step takes with nothing in its batch. Each step makes one token for
                          each running request.
                        type: number
                      requestSeconds:
                        description: What each running request adds to a step.
                        type: number
                      promptTokenSeconds:
                        description: What each token of a prompt adds to the step that reads it.
                        type: number
                      batchLimit:
                        type: integer
                        description: The most requests that its batch and its KV cache hold. Absent while neither
                          has shown a limit.
                      busyShare:
                        description: The share of its time that goes to requests and prompts. Steps grow without
                          end as this nears 1.
                        type: number
                    required:
                    - stepSeconds
                    - requestSeconds
                    - promptTokenSeconds
                    - busyShare
                    type: object
                    description: 'For a model server: what has been learned of a replica, or of each engine where
                      a replica has several.'
                  objectives:
                    items:
                      properties:
                        curve:
                          description: The name of the SLACurve.
                          type: string
                        signal:
                          description: 'What it times: Latency, TimeToFirstToken or InterTokenLatency.'
                          type: string
                        percentile:
                          type: number
                          description: Absent for the mean, and for a queue's longest wait.
                        targetSeconds:
                          description: The time to stay within. For a sigmoid or for points, it is where half of
                            the curve's range is lost.
                          type: number
                        measuredSeconds:
                          type: number
                          description: Absent when there was nothing to time.
                        met:
                          description: Whether the readings kept at least half of the curve's range. Failures count
                            against it.
                          type: boolean
                        wantedReplicas:
                          type: integer
                          description: The best count within minReplicas and maxReplicas, were this the only objective.
                        binds:
                          type: boolean
                          description: True for the one of several objectives that calls for most replicas, unless
                            minReplicas is enough for all.
                      required:
                      - curve
                      - signal
                      - targetSeconds
                      - met
                      type: object
                    type: array
                    description: How each SLACurve stood. Absent for demand and batch work, of which nothing is
                      timed.
                  curve:
                    description: Samples of the value curve that the arbiter saw.
                    items:
                      properties:
                        replicas:
                          description: A replica count.
                          type: integer
                        valuePerHour:
                          description: The expected value with that many replicas, less their price.
                          type: number
                      required:
                      - replicas
                      - valuePerHour
                      type: object
                    type: array
                required:
                - time
                - policy
                - model
                - wantedReplicas
                - pricePerReplicaHour
                - startupSeconds
                type: object
                description: How the decision was reached.
              lastScale:
                properties:
                  time:
                    description: When the workload was scaled.
                    format: date-time
                    type: string
                  fromReplicas:
                    description: The count before.
                    type: integer
                  toReplicas:
                    description: The count after.
                    type: integer
                  reason:
                    description: Why.
                    type: string
                  gained:
                    description: The apps that these replicas made room for.
                    items:
                      properties:
                        app:
                          description: The other app, as namespace/name, or a waiting Job, as Job namespace/name.
                          type: string
                        replicas:
                          description: How many replicas it gained or gave up.
                          type: integer
                      required:
                      - app
                      - replicas
                      type: object
                    type: array
                  paid:
                    description: The apps that made room for these replicas.
                    items:
                      properties:
                        app:
                          description: The other app, as namespace/name, or a waiting Job, as Job namespace/name.
                          type: string
                        replicas:
                          description: How many replicas it gained or gave up.
                          type: integer
                      required:
                      - app
                      - replicas
                      type: object
                    type: array
                required:
                - time
                - fromReplicas
                - toReplicas
                - reason
                type: object
                description: The last change that Apportion made.
              scaledToZero:
                type: boolean
                description: True while the workload is at a zero that Apportion set. Any other zero is left alone.
              replicaSize:
                additionalProperties:
                  type: string
                type: object
                description: What one replica was last seen to take. Training reads it, and a custom kind is started
                  from zero by it.
            type: object
            default:
              observedGeneration: -1
