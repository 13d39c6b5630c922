{{- $scaleVerbs := .Values.rbac.readOnly | default false | ternary "[get]" "[get, patch]" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "apportion.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "apportion.name" . }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
rules:
- apiGroups: [apportion.dev]
  resources: [capacitypools, managedapps, scalingmodels, slacurves]
  verbs: [list, watch]
# Read again just before each write, in case the watch is behind. A model is read for its weights.
- apiGroups: [apportion.dev]
  resources: [capacitypools, managedapps, scalingmodels]
  verbs: [get]
- apiGroups: [apportion.dev]
  resources: [capacitypools/status, managedapps/status, scalingmodels/status, slacurves/status]
  verbs: [patch]
{{- if not .Values.rbac.readOnly }}
# To note a demotion in an annotation, which a backup keeps. A model that only advises is never demoted.
- apiGroups: [apportion.dev]
  resources: [scalingmodels]
  verbs: [patch]
{{- end }}
{{- if and .Values.trainer.enabled (not (include "apportion.postgresql" .)) }}
# For the trainer, which shares the pod's account.
{{ include "apportion.trainerRules" . }}
{{- end }}
{{- if include "apportion.routing" . }}
- apiGroups: [apportion.dev]
  resources: [placementsites, routingmodels]
  verbs: [list, watch]
- apiGroups: [apportion.dev]
  resources: [placementsites/status, routingmodels/status]
  verbs: [patch]
# To give a suspended Job its site and release it.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, patch]
{{- end }}
# Pods for their size and state, nodes for pools that select them, namespaces for tenants, quotas to stay within.
- apiGroups: [""]
  resources: [namespaces, nodes, pods, resourcequotas]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
# To keep away from workloads that another autoscaler owns.
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list, watch]
- apiGroups: [keda.sh]
  resources: [scaledobjects]
  verbs: [list, watch]
# ReplicaSets lead from a pod to a custom kind that owns it.
- apiGroups: [apps]
  resources: [deployments, replicasets, statefulsets]
  verbs: [list, watch]
# To know what a new pod may preempt, which devices it takes, and which the nodes have.
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
  verbs: [list, watch]
# The only way in which the operator can change an app.
- apiGroups: [apps]
  resources: [deployments/scale, statefulsets/scale]
  verbs: {{ $scaleVerbs }}
{{- range .Values.scaleTargets }}
- apiGroups: [{{ .apiGroup | quote }}]
  resources: [{{ printf "%s/scale" .resource | quote }}]
  verbs: {{ $scaleVerbs }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "apportion.name" . }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "apportion.name" . }}}
subjects:
- {kind: ServiceAccount, name: {{ include "apportion.name" . }}, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "apportion.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
rules:
# Other shards' Leases are listed, so that no two take one pool.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create, list]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "apportion.name" . }}]
  verbs: [get, patch]
# For the pools' prometheus.secretRef.
- apiGroups: [""]
  resources: [secrets]
  {{- with .Values.rbac.secretNames }}
  resourceNames: {{ toJson . }}
  {{- end }}
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "apportion.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "apportion.name" . }}}
subjects:
- {kind: ServiceAccount, name: {{ include "apportion.name" . }}, namespace: {{ .Release.Namespace }}}
