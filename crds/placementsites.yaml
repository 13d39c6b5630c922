# Generated from models/apportion_models/specs by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: placementsites.apportion.dev
spec:
  group: apportion.dev
  scope: Cluster
  names:
    kind: PlacementSite
    plural: placementsites
    singular: placementsite
    categories:
    - apportion
    shortNames:
    - site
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
    - name: Index
      type: number
      jsonPath: .status.index
    - name: Running
      type: integer
      jsonPath: .status.runningJobs
    - name: Slots
      type: integer
      jsonPath: .status.slots
    - name: Load
      type: string
      jsonPath: .status.conditions[?(@.type=="LoadFresh")].reason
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
      jsonPath: .status.model
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: A node pool that Jobs can be routed to.
        required:
        - spec
        properties:
          spec:
            description: A node pool that Jobs can be routed to.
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
                description: The CapacityPool whose Jobs may run here.
              nodeLabels:
                additionalProperties:
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                  type: string
                maxProperties: 16
                minProperties: 1
                type: object
                description: The labels of the site's nodes. They are added to a routed Job's nodeSelector.
              tolerations:
                items:
                  properties:
                    key:
                      maxLength: 317
                      type: string
                      description: The taint's key. Without it, every taint is tolerated.
                    operator:
                      default: Equal
                      description: Whether the taint's value must match.
                      enum:
                      - Equal
                      - Exists
                      type: string
                    value:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                      description: The taint's value, for Equal.
                    effect:
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                      description: The taint's effect. Without it, all three.
                    tolerationSeconds:
                      maximum: 2147483648
                      minimum: 0
                      type: integer
                      description: 'For NoExecute: how long the pod may stay.'
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .operator
                    message: Equal needs a key, and Exists takes no value
                    rule: 'self.operator == ''Equal'' ? has(self.key) && self.key != '''' : !has(self.value) ||
                      self.value == '''''
                  - fieldPath: .tolerationSeconds
                    message: needs the effect NoExecute
                    rule: '!has(self.tolerationSeconds) || has(self.effect) && self.effect == ''NoExecute'''
                maxItems: 16
                type: array
                description: Tolerations for the taints of the site's nodes. They are added to those of each Job
                  that is routed here.
              maxJobs:
                maximum: 1000000
                minimum: 0
                type: integer
                description: The most unfinished Jobs that the site may have at once. With 0, it gets no new Jobs.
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
                description: The resources that Jobs may take here. Set it for a node pool that autoscales. The
                  default is what the site's present nodes have free.
              slots:
                maximum: 1000000
                minimum: 1
                type: integer
                description: How many Jobs run here side by side without slowing each other. The default is one
                  for each core.
              transferTime:
                maxLength: 20
                type: string
                x-kubernetes-validations:
                - message: must be a positive duration such as 250ms, 15s or 72h
                  rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) > duration('0s')
                description: How long a Job needs here to fetch its data, if its annotation apportion.dev/origin
                  names another site.
              pricePerHour:
                additionalProperties:
                  maximum: 1000000000
                  minimum: 0
                  type: number
                maxProperties: 16
                type: object
                description: Prices per core, per GiB and per device that differ from the pool's.
              load:
                properties:
                  cpu:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: Load per core. The default is from node-exporter.
                  memory:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: The share of memory in use. The default is from node-exporter.
                  disk:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: The share of time that disks are busy. The default is from node-exporter.
                  network:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: The share of bandwidth in use. The default is from node-exporter.
                  gpu:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: The share of time that GPUs are busy. There is no default.
                type: object
                description: PromQL for how busy the site's nodes are. Each query returns one value, where 1 means
                  fully busy.
            required:
            - poolRef
            type: object
            x-kubernetes-validations:
            - fieldPath: .nodeLabels
              message: must be set
              rule: has(self.nodeLabels)
          status:
            description: The site as the router sees it. The condition LoadFresh says whether its load is known.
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
              index:
                type: number
                description: For an average Job; lower is sooner. Under a trained model, 0.1 more is about 10 %
                  longer.
              model:
                type: string
                description: The RoutingModel that gives the index, or hand-index.
              runningJobs:
                type: integer
                description: Routed here and unfinished.
              nodes:
                type: integer
                description: Its nodes that are Ready and schedulable.
              slots:
                type: integer
                description: How many Jobs of up to one core it runs side by side.
              readings:
                properties:
                  time:
                    description: The time of the oldest sample behind these.
                    format: date-time
                    type: string
                  cpu:
                    type: number
                    description: Load per core.
                  memory:
                    type: number
                    description: The share of memory in use.
                  disk:
                    type: number
                    description: The share of time that disks are busy.
                  network:
                    type: number
                    description: The share of bandwidth in use.
                  gpu:
                    type: number
                    description: The share of time that GPUs are busy.
                required:
                - time
                type: object
                description: Its load when this status last changed.
            type: object
            default:
              observedGeneration: -1
