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
