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
                description: 'The method by which the model was trained: DelayAware or Sarsa.'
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
                    description: The time of the first row of the operator's log that was used.
                    format: date-time
                    maxLength: 40
                    type: string
                  end:
                    description: The time of the last such row.
                    format: date-time
                    maxLength: 40
                    type: string
                  transitions:
                    description: The number of rows, including those that were kept back to test the model.
                    type: integer
                  revision:
                    description: Digests of the pods' images and of the app's spec.metrics. The model is no longer
                      used once spec.metrics changes. A Sarsa model is also no longer used once the images change.
                    maxLength: 64
                    type: string
                  curve:
                    description: A digest of each of the app's SLACurves. The model is no longer used once one of
                      them changes.
                    maxLength: 64
                    type: string
                  intervalSeconds:
                    description: The pool's interval during that time.
                    type: number
                  windowSeconds:
                    description: The pool's prometheus.window during that time.
                    type: number
                  coveredRequestsPerSecond:
                    description: The highest load at which one pod regularly met its objective. The model keeps
                      pods near or below this load.
                    minimum: 0
                    type: number
                  kneeRequestsPerSecond:
                    description: The load per pod at which half of the app's value is usually lost, in the simulation
                      fitted to the app.
                    type: number
                  startupSeconds:
                    description: How long a pod takes to start in that simulation.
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
                description: The part of the log that the model learned from, and the conditions under which it
                  may be used.
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              evidence:
                properties:
                  passed:
                    description: Whether the model's gain was certain enough for it to be promoted.
                    type: boolean
                  heldOutSeconds:
                    description: The length of the newest part of the log, which was kept back from training and
                      replayed as the test.
                    type: number
                  incumbentName:
                    description: What the model had to beat. That is the model in charge or the built-in Queueing,
                      whichever did better.
                    maxLength: 253
                    type: string
                  incumbent:
                    properties:
                      costPerHour:
                        description: The price of the replicas plus the value that was lost, per hour.
                        type: number
                      meanReplicas:
                        description: The mean number of replicas.
                        type: number
                      lossShare:
                        description: The value that was lost on average, as a share of the most that the SLACurve
                          can lose.
                        type: number
                    required:
                    - costPerHour
                    - meanReplicas
                    - lossShare
                    type: object
                    description: The result in the replay of what the model had to beat.
                  candidate:
                    properties:
                      costPerHour:
                        description: The price of the replicas plus the value that was lost, per hour.
                        type: number
                      meanReplicas:
                        description: The mean number of replicas.
                        type: number
                      lossShare:
                        description: The value that was lost on average, as a share of the most that the SLACurve
                          can lose.
                        type: number
                    required:
                    - costPerHour
                    - meanReplicas
                    - lossShare
                    type: object
                    description: This model's result in the replay.
                  leastGainPerHour:
                    description: A lower bound on what the model saves this app per hour, with 95 % confidence (one-sided).
                    type: number
                  predictedLossShare:
                    description: The lossShare to expect on live traffic. If the app loses much more, the model
                      is demoted, that is, taken out of charge.
                    minimum: 0
                    type: number
                  costToPoolPerHour:
                    type: number
                    description: What the capacity that the model took cost other apps, and cost in rented nodes.
                      This is taken off its gain.
                  valueNetwork:
                    properties:
                      kept:
                        description: Whether the value network was kept. With false, the weights do not include
                          one.
                        type: boolean
                      gainPerHour:
                        description: What the network saved per hour against the same model without it, in a replay
                          with no other app in the pool.
                        type: number
                    required:
                    - kept
                    - gainPerHour
                    type: object
                    description: 'For a DelayAware model: whether its value network, an optional neural network,
                      helped.'
                required:
                - passed
                - heldOutSeconds
                - incumbentName
                - incumbent
                - candidate
                - leastGainPerHour
                - predictedLossShare
                type: object
                description: The model's test, in which traffic that it was not trained on was replayed on a simulation
                  fitted to the app.
                x-kubernetes-validations:
                - message: is immutable; train a new model instead
                  rule: self == oldSelf
              promotedAt:
                format: date-time
                maxLength: 40
                type: string
                description: When the model was promoted. Of an app's models, the one that was promoted last is
                  in charge. Setting a new time also lifts a demotion.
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
