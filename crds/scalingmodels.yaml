# Generated from models/apportion_models/specs by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: scalingmodels.apportion.dev
spec:
  group: apportion.dev
  scope: Namespaced
  names:
    kind: ScalingModel
    plural: scalingmodels
    singular: scalingmodel
    categories:
    - apportion
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: App
      type: string
      jsonPath: .spec.appRef.name
    - name: Learner
      type: string
      jsonPath: .spec.learner
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Cost/h
      type: number
      jsonPath: .spec.evidence.candidate.costPerHour
    - name: Incumbent/h
      type: number
      jsonPath: .spec.evidence.incumbent.costPerHour
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: A trained model for one ManagedApp. Only promotedAt and rolledBack can be changed.
        required:
        - spec
        properties:
          spec:
            description: A trained model for one ManagedApp. Only promotedAt and rolledBack can be changed.
            properties:
              appRef:
                properties:
                  name:
                    description: The name of the resource.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
                description: The ManagedApp, in this namespace.
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              learner:
                description: DelayAware or Sarsa.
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
                    description: The time of the first transition.
                    format: date-time
                    maxLength: 40
                    type: string
                  end:
                    description: The time of the last.
                    format: date-time
                    maxLength: 40
                    type: string
                  transitions:
                    description: How many there were, held-out ones included.
                    type: integer
                  revision:
                    description: Digests of the pods' images and the app's metrics. Other metrics make it stale,
                      and other images if Sarsa.
                    maxLength: 64
                    type: string
                  curve:
                    description: A digest of each SLACurve. The model is not served under others.
                    maxLength: 64
                    type: string
                  intervalSeconds:
                    description: The pool's interval.
                    type: number
                  windowSeconds:
                    description: The pool's window.
                    type: number
                  coveredRequestsPerSecond:
                    description: The highest load at which a pod regularly met its objective. The model stays near
                      or below it.
                    minimum: 0
                    type: number
                  kneeRequestsPerSecond:
                    description: 'The twin''s usual knee: the load per pod at which half of the value is lost.'
                    type: number
                  startupSeconds:
                    description: The twin's start-up time.
                    type: number
                required:
                - start
                - end
                - transitions
                - revision
                - curve
                - intervalSeconds
                - windowSeconds
                - coveredRequestsPerSecond
                - kneeRequestsPerSecond
                - startupSeconds
                type: object
                description: The log, and the conditions under which the model holds.
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              evidence:
                properties:
                  passed:
                    description: Whether the gain was confident enough for promotion.
                    type: boolean
                  heldOutSeconds:
                    description: The newest part of the log, which training did not see and the twin replayed.
                    type: number
                  incumbentName:
                    description: 'What it had to beat: the model in charge or Queueing, whichever did better.'
                    maxLength: 253
                    type: string
                  incumbent:
                    properties:
                      costPerHour:
                        description: Price plus value lost.
                        type: number
                      meanReplicas:
                        description: The mean count.
                        type: number
                      lossShare:
                        description: The mean share of the curve's range that was lost.
                        type: number
                    required:
                    - costPerHour
                    - meanReplicas
                    - lossShare
                    type: object
                    description: That one's result in the replay.
                  candidate:
                    properties:
                      costPerHour:
                        description: Price plus value lost.
                        type: number
                      meanReplicas:
                        description: The mean count.
                        type: number
                      lossShare:
                        description: The mean share of the curve's range that was lost.
                        type: number
                    required:
                    - costPerHour
                    - meanReplicas
                    - lossShare
                    type: object
                    description: This model's result.
                  leastGainPerHour:
                    description: The one-sided 95 % lower bound on this app's gain.
                    type: number
                  predictedLossShare:
                    description: The share of the range that live readings should lose. Well above it, the model
                      is demoted.
                    minimum: 0
                    type: number
                  costToPoolPerHour:
                    type: number
                    description: What the capacity that it took cost its neighbours, and in rent. This is taken
                      off its gain.
                  valueNetwork:
                    properties:
                      kept:
                        description: False means that the weights hold none.
                        type: boolean
                      gainPerHour:
                        description: What it saved in a replay with the pool to itself, against the same model without
                          it.
                        type: number
                    required:
                    - kept
                    - gainPerHour
                    type: object
                    description: 'For a DelayAware model: whether its value network helped.'
                required:
                - passed
                - heldOutSeconds
                - incumbentName
                - incumbent
                - candidate
                - leastGainPerHour
                - predictedLossShare
                type: object
                description: The gate's replay of held-out time in the twin.
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              promotedAt:
                format: date-time
                maxLength: 40
                type: string
                description: Of an app's models, the one promoted last is in charge. Setting this anew also lifts
                  a demotion.
              rolledBack:
                default: false
                description: True withdraws the promotion, so the model promoted before it is in charge again.
                type: boolean
            required:
            - appRef
            - learner
            - formatVersion
            - weights
            - checksum
            - trainedOn
            - evidence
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
                description: Candidate, Rejected, Promoted, Active, Superseded, RolledBack, Demoted, Stale or Invalid.
              demotion:
                properties:
                  time:
                    description: When the operator stopped using the model.
                    format: date-time
                    type: string
                  promotedAt:
                    format: date-time
                    type: string
                    description: The promotion that this ended. A later one lifts it.
                  message:
                    description: How live results fell short.
                    type: string
                required:
                - time
                - message
                type: object
                description: The last time that it was demoted.
              revision:
                type: string
                description: spec.trainedOn.revision in full, where that does not tell the images from the metrics.
            type: object
            default:
              observedGeneration: -1
