{{- /* Neither role reaches CapacityPools or any status: a team must not be able to lift its own caps. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "apportion.name" . }}-edit
  labels:
    {{- include "apportion.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregateToDefaultRoles }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    {{- end }}
rules:
- apiGroups: [apportion.dev]
  resources: [managedapps, slacurves]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
# To promote and roll back. The rest of a model is immutable.
- apiGroups: [apportion.dev]
  resources: [scalingmodels]
  verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "apportion.name" . }}-view
  labels:
    {{- include "apportion.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregateToDefaultRoles }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
- apiGroups: [apportion.dev]
  resources: [managedapps, scalingmodels, slacurves]
  verbs: [get, list, watch]
