{{- define "apportion.name" -}}
{{- contains "apportion" .Release.Name | ternary .Release.Name (printf "%s-apportion" .Release.Name) | trunc 55 | trimSuffix "-" -}}
{{- end -}}

{{- define "apportion.selector" -}}
app.kubernetes.io/name: apportion
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "apportion.labels" -}}
{{ include "apportion.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- /* Takes a repository and a tag. YAML reads a tag of digits as a number, which would print in exponent form. */}}
{{- define "apportion.image" -}}
{{- printf "%s:%s" (first .) (last . | toJson | trimAll "\"") | quote -}}
{{- end -}}

{{- define "apportion.container" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
# A variable, not a flag, so that `kubectl exec ... apportion export` finds the store too.
- name: APPORTION_STORE
  value: sqlite:////var/lib/apportion/apportion.db
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
- {name: store, mountPath: /var/lib/apportion}
- {name: scratch, mountPath: /tmp}
{{- end -}}
