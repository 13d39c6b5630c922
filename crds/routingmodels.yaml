# Generated from models/apportion_models/specs by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: routingmodels.apportion.dev
spec:
  group: apportion.dev
  scope: Cluster
  names:
    kind: RoutingModel
    plural: routingmodels
    singular: routingmodel
    categories:
    - apportion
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
    - name: Learner
      type: string
      jsonPath: .spec.learner
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Jobs
      type: integer
      jsonPath: .spec.trainedOn.jobs
    - name: Gain
      type: number
      jsonPath: .spec.verdict.gain
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: A trained router for one CapacityPool. Only verdict, promotedAt and rolledBack can be changed.
        required:
        - spec
        properties:
          spec:
            description: A trained router for one CapacityPool. Only verdict, promotedAt and rolledBack can be changed.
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
                description: The CapacityPool whose Jobs the model routes.
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              learner:
                description: 'The method by which the model was trained: Constrained, Network, Sign, SModel or Genetic.'
                maxLength: 63
                type: string
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              formatVersion:
                description: The version of the format of the weights.
                type: integer
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              weights:
                description: The model's weights, as a safetensors file in base64.
                maxLength: 500000
                type: string
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              checksum:
                description: The SHA-256 of that file.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              trainedOn:
                properties:
                  start:
                    description: When the first of the Jobs that the model learned from was routed.
                    format: date-time
                    maxLength: 40
                    type: string
                  end:
                    description: When the last of them was routed.
                    format: date-time
                    maxLength: 40
                    type: string
                  jobs:
                    description: How many finished Jobs the model learned from.
                    type: integer
                  windowSeconds:
                    description: The pool's prometheus.window, which sets how load is smoothed. The model is not
                      used with another window.
                    type: number
                  sites:
                    description: The sites in the log, in the order of the weights.
                    items:
                      maxLength: 253
                      type: string
                    maxItems: 1000
                    type: array
                  classes:
                    description: The classes of Jobs (their label apportion.dev/class), as namespace/name, in the
                      order of the weights.
                    items:
                      maxLength: 320
                      type: string
                    maxItems: 2000
                    type: array
                required:
                - start
                - end
                - jobs
                - windowSeconds
                - sites
                - classes
                type: object
                description: The part of the log of Jobs that the model learned from.
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              trial:
                properties:
                  start:
                    description: When the trial's first block of time begins.
                    format: date-time
                    maxLength: 40
                    type: string
                  blockSeconds:
                    description: The length of each block. The new model and the router in charge take turns, one
                      block each.
                    exclusiveMinimum: true
                    type: number
                    minimum: 0
                required:
                - start
                - blockSeconds
                type: object
                description: The model's test on live Jobs, in which it takes turns with the router in charge.
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              verdict:
                properties:
                  passed:
                    description: Whether Jobs finished sooner in the model's blocks, with enough certainty for the
                      model to be promoted.
                    type: boolean
                  incumbentName:
                    description: The model or built-in formula that routed Jobs in the other blocks.
                    maxLength: 253
                    type: string
                  pairs:
                    description: The number of pairs of blocks that were compared.
                    type: integer
                  jobs:
                    description: The number of Jobs in those blocks.
                    type: integer
                  gain:
                    description: The mean fall in the logarithm of completion time, among Jobs of the same class.
                      0.1 is about 10 % sooner.
                    type: number
                  leastGain:
                    description: The one-sided lower confidence bound on that gain.
                    type: number
                required:
                - passed
                - incumbentName
                - pairs
                - jobs
                - gain
                - leastGain
                type: object
                description: The trial's result. Setting it ends the trial.
              promotedAt:
                format: date-time
                maxLength: 40
                type: string
                description: When the model was promoted. Of a pool's models, the one that was promoted last is
                  in charge.
              rolledBack:
                default: false
                description: True withdraws the promotion, or ends the trial.
                type: boolean
            required:
            - poolRef
            - learner
            - formatVersion
            - weights
            - checksum
            - trainedOn
            - trial
            type: object
          status:
            description: Where the model stands.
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
              phase:
                type: string
                description: Trial, AwaitingVerdict, Candidate, Rejected, Promoted, Active, Superseded, RolledBack,
                  Stale or Invalid.
            type: object
            default:
              observedGeneration: -1
