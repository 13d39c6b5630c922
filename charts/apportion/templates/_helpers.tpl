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

{{- /* The name of the Secret with its URL, or nothing if the store is SQLite. */}}
{{- define "apportion.postgresql" -}}
{{- (.Values.store.postgresql).secretName | default "" -}}
{{- end -}}

{{- /* An emptyDir, and many a claim, shows the size of a whole disk. The size of an existing claim is not known here. */}}
{{- define "apportion.maxStoreSize" -}}
{{- if not (include "apportion.postgresql" .) -}}
{{- $volume := .Values.store.persistence -}}
{{- .Values.store.maxSize | default (and $volume.enabled $volume.existingClaim | empty | ternary $volume.size "") | default "" -}}
{{- end -}}
{{- end -}}

{{- define "apportion.pod" -}}
# A Service named apportion would otherwise fill the environment with APPORTION_* variables.
enableServiceLinks: false
# Python is then not the first process, which would ignore a SIGTERM that comes before it can set a handler.
shareProcessNamespace: true
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with index $.Values $key }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}

{{- /* The list of arguments is left open. */}}
{{- define "apportion.trainer" -}}
{{- $trainer := .Values.trainer -}}
name: trainer
image: {{ include "apportion.image" (list $trainer.image.repository ($trainer.image.tag | default .Values.image.tag | default .Chart.AppVersion)) }}
{{ include "apportion.container" . }}
resources: {{- toYaml $trainer.resources | nindent 2 }}
args:
- train
- --learner={{ $trainer.learner }}
{{- with $trainer.minHistory }}
- --min-history={{ . }}
{{- end }}
{{- with .Values.poolSelector }}
- {{ printf "--pool-selector=%s" . | quote }}
{{- end }}
{{- end -}}

{{- define "apportion.trainerRules" -}}
- apiGroups: [apportion.dev]
  resources: [scalingmodels]
  verbs: [create, delete]
{{- if include "apportion.routing" . }}
- apiGroups: [apportion.dev]
  resources: [routingmodels]
  verbs: [create, patch, delete]
{{- end }}
{{- end -}}

{{- define "apportion.routing" -}}
{{- if and (.Values.routing).enabled (not .Values.rbac.readOnly) }}true{{ end -}}
{{- end -}}

{{- define "apportion.container" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
# A variable, not a flag, so that `kubectl exec ... apportion export` finds the store too.
- name: APPORTION_STORE
  {{- with include "apportion.postgresql" . }}
  valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: {{ $.Values.store.postgresql.secretKey | default "uri" | quote }}}}
  {{- else }}
  value: sqlite:////var/lib/apportion/apportion.db
  {{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
{{- if not (include "apportion.postgresql" .) }}
- {name: store, mountPath: /var/lib/apportion}
{{- end }}
- {name: scratch, mountPath: /tmp}
{{- end -}}
