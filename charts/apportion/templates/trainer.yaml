{{- /* With SQLite the trainer is a sidecar instead, since only the operator's pod has the file. */}}
{{- if and .Values.trainer.enabled (include "apportion.postgresql" .) }}
{{- $name := printf "%s-trainer" (include "apportion.name" . | trunc 44 | trimSuffix "-") }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
spec:
  schedule: {{ .Values.trainer.schedule | default "0 */6 * * *" | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      # One that hangs would otherwise forbid every later run.
      activeDeadlineSeconds: 86400
      template:
        metadata:
          # Not the operator's name, or its Service would select these pods.
          labels: {{- merge (dict "app.kubernetes.io/name" "apportion-trainer") (include "apportion.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 12 }}
          annotations: {{- toYaml .Values.podAnnotations | nindent 12 }}
        spec:
          serviceAccountName: {{ $name }}
          restartPolicy: Never
          {{- include "apportion.pod" . | nindent 10 }}
          containers:
          - {{- include "apportion.trainer" . | nindent 12 }}
            - --skips-ok
          volumes:
          - name: scratch
            emptyDir: {}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
rules:
- apiGroups: [apportion.dev]
  resources: [capacitypools, managedapps, placementsites, routingmodels, scalingmodels, slacurves]
  verbs: [get, list]
{{ include "apportion.trainerRules" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
{{- end }}
