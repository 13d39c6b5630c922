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
{{- if .Values.trainer.enabled }}
# For the trainer, which shares the pod's account.
- apiGroups: [apportion.dev]
  resources: [scalingmodels]
  verbs: [create, delete]
{{- end }}
{{- if (.Values.routing).enabled }}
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
{{- if .Values.trainer.enabled }}
- apiGroups: [apportion.dev]
  resources: [routingmodels]
  verbs: [create, patch, delete]
{{- end }}
{{- end }}
# Pods for their size and state, nodes for pools that select them, namespaces for tenants.
- apiGroups: [""]
  resources: [namespaces, nodes, pods]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
# To keep away from workloads that another autoscaler owns.
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [deployments, statefulsets]
  verbs: [list, watch]
# The only way in which the operator can change an app.
- apiGroups: [apps]
  resources: [deployments/scale, statefulsets/scale]
  verbs: [get, patch]
{{- range .Values.scaleTargets }}
- apiGroups: [{{ .apiGroup | quote }}]
  resources: [{{ printf "%s/scale" .resource | quote }}]
  verbs: [get, patch]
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
