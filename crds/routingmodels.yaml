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
                description: The CapacityPool.
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              learner:
                description: Constrained, Network, Sign, SModel or Genetic.
                maxLength: 63
                type: string
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              formatVersion:
                description: The layout of the weights.
                type: integer
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              weights:
                description: A safetensors file, in base64.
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
                    description: When the first Job was released.
                    format: date-time
                    maxLength: 40
                    type: string
                  end:
                    description: When the last was.
                    format: date-time
                    maxLength: 40
                    type: string
                  jobs:
                    description: How many finished Jobs it learned from.
                    type: integer
                  windowSeconds:
                    description: The pool's window, which sets the spans of the filters. The model is not served
                      under another.
                    type: number
                  sites:
                    description: The sites in the log, in the order of the weights.
                    items:
                      maxLength: 253
                      type: string
                    maxItems: 1000
                    type: array
                  classes:
                    description: The classes in the log, as namespace/name, in the order of the weights.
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
                description: The log that it learned from.
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              trial:
                properties:
                  start:
                    description: When the first block begins.
                    format: date-time
                    maxLength: 40
                    type: string
                  blockSeconds:
                    description: How long the model and the incumbent each route in turn.
                    exclusiveMinimum: true
                    type: number
                    minimum: 0
                required:
                - start
                - blockSeconds
                type: object
                description: When it takes turns with the incumbent.
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              verdict:
                properties:
                  passed:
                    description: Whether Jobs finished confidently sooner in the model's blocks.
                    type: boolean
                  incumbentName:
                    description: What routed in the other blocks.
                    maxLength: 253
                    type: string
                  pairs:
                    description: The pairs of blocks that were compared.
                    type: integer
                  jobs:
                    description: The Jobs in them.
                    type: integer
                  gain:
                    description: The mean fall in log completion time, class for class. 0.1 is about 10 % sooner.
                    type: number
                  leastGain:
                    description: The one-sided lower bound on it.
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
                description: Of a pool's models, the one promoted last is in charge.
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
