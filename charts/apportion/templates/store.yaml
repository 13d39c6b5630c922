{{- with .Values.store.persistence }}
{{- if and .enabled (not .existingClaim) (not (include "apportion.postgresql" $)) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "apportion.name" $ }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "apportion.labels" $ | nindent 4 }}
  annotations:
    # The log cannot be made again, so it outlives the release. A new install takes it up.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ .size | quote }}}
{{- end }}
{{- end }}
