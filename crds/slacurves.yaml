# Generated from models/apportion_models/specs by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: slacurves.apportion.dev
spec:
  group: apportion.dev
  scope: Namespaced
  names:
    kind: SLACurve
    plural: slacurves
    singular: slacurve
    categories:
    - apportion
    shortNames:
    - sla
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Curve
      type: string
      jsonPath: .status.summary
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: What an app's latency, or a batch app's replicas, are worth per hour.
        required:
        - spec
        properties:
          spec:
            description: What an app's latency, or a batch app's replicas, are worth per hour.
            properties:
              signal:
                default: Latency
                description: What is timed. Latency is the time of a whole request, the wait of a queue's oldest
                  message, or a Job's time from creation to completion. The other two are for a model server.
                enum:
                - Latency
                - TimeToFirstToken
                - InterTokenLatency
                type: string
              percentile:
                exclusiveMaximum: true
                exclusiveMinimum: true
                type: number
                description: The latency percentile that is judged, such as 95 or 99.9. Omit it for the mean.
                minimum: 0
                maximum: 100
              objective:
                properties:
                  latency:
                    description: The latency to stay within.
                    maxLength: 20
                    type: string
                    x-kubernetes-validations:
                    - message: must be a positive duration such as 250ms, 15s or 72h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) > duration('0s')
                  penaltyPerHour:
                    description: What it costs to be above that latency for an hour, in the currency of the pool's
                      prices.
                    exclusiveMinimum: true
                    maximum: 1000000000
                    type: number
                    minimum: 0
                required:
                - latency
                - penaltyPerHour
                type: object
                description: A latency to stay within, and a penalty for the time above it. Set exactly one of objective,
                  sigmoid, points and batch.
              sigmoid:
                properties:
                  midpoint:
                    description: The latency at which half of the value is lost.
                    maxLength: 20
                    type: string
                    x-kubernetes-validations:
                    - message: must be a positive duration such as 250ms, 15s or 72h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) > duration('0s')
                  width:
                    description: How gradual the loss is. At the midpoint plus this width, about three quarters
                      of the value are lost.
                    maxLength: 20
                    type: string
                    x-kubernetes-validations:
                    - message: must be a positive duration such as 250ms, 15s or 72h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) > duration('0s')
                  bestPerHour:
                    description: The value at very low latency.
                    maximum: 1000000000
                    minimum: -1000000000
                    type: number
                  worstPerHour:
                    description: The value at very high latency.
                    maximum: 1000000000
                    minimum: -1000000000
                    type: number
                required:
                - midpoint
                - width
                - bestPerHour
                - worstPerHour
                type: object
                x-kubernetes-validations:
                - fieldPath: .bestPerHour
                  message: must be greater than worstPerHour
                  rule: self.bestPerHour > self.worstPerHour
                description: A value that falls smoothly as latency rises.
              points:
                items:
                  properties:
                    latency:
                      description: A latency.
                      maxLength: 20
                      type: string
                      x-kubernetes-validations:
                      - message: must be a positive duration such as 250ms, 15s or 72h
                        rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) > duration('0s')
                    valuePerHour:
                      description: The value at that latency.
                      maximum: 1000000000
                      minimum: -1000000000
                      type: number
                  required:
                  - latency
                  - valuePerHour
                  type: object
                maxItems: 64
                minItems: 2
                type: array
                description: The value at each of several latencies. It is linear between the points, and flat beyond
                  the first and last.
              batch:
                items:
                  properties:
                    replicas:
                      description: A replica count.
                      maximum: 10000
                      minimum: 0
                      type: integer
                    valuePerHour:
                      description: The value with that many replicas.
                      maximum: 1000000000
                      minimum: -1000000000
                      type: number
                  required:
                  - replicas
                  - valuePerHour
                  type: object
                maxItems: 64
                minItems: 2
                type: array
                description: The value at each of several replica counts, for an app without metrics. It is linear
                  between the points, and flat beyond the first and last.
            type: object
            x-kubernetes-validations:
            - message: set exactly one of objective, sigmoid, points, batch
              rule: '[has(self.objective), has(self.sigmoid), has(self.points), has(self.batch)].exists_one(given,
                given)'
            - fieldPath: .points
              message: latency must rise from each point to the next
              rule: '!has(self.points) || self.points.map(p, duration(p.latency)).isSorted() && self.points.all(p,
                self.points.exists_one(q, duration(q.latency) == duration(p.latency)))'
            - fieldPath: .points
              message: valuePerHour must fall from the first point to the last, and never rise
              rule: '!has(self.points) || self.points.map(p, -p.valuePerHour).isSorted() && self.points[0].valuePerHour
                > self.points[size(self.points) - 1].valuePerHour'
            - fieldPath: .batch
              message: replicas must rise from each point to the next
              rule: '!has(self.batch) || self.batch.map(p, p.replicas).isSorted() && self.batch.all(p, self.batch.exists_one(q,
                q.replicas == p.replicas))'
            - fieldPath: .percentile
              message: has no meaning with batch; remove it
              rule: '!(has(self.batch) && has(self.percentile))'
            - fieldPath: .signal
              message: has no meaning with batch; remove it
              rule: '!has(self.batch) || self.signal == ''Latency'''
          status:
            description: The curve as the operator reads it.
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
              summary:
                type: string
                description: The curve in words.
            type: object
            default:
              observedGeneration: -1
