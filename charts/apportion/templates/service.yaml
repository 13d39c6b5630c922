apiVersion: v1
kind: Service
metadata:
  name: {{ include "apportion.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
spec:
  selector: {{- include "apportion.selector" . | nindent 4 }}
  ports:
  - {name: metrics, port: 8080, targetPort: metrics}
