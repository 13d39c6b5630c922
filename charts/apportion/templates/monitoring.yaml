{{- $name := include "apportion.name" . }}
{{- $labels := include "apportion.labels" . | fromYaml }}
{{- $monitoring := .Values.monitoring | default dict }}
{{- if ($monitoring.serviceMonitor).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- merge dict $labels ($monitoring.serviceMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "apportion.selector" . | nindent 6 }}
  endpoints:
  # As often as a pool ticks by default, since an autoscaler may follow the metrics.
  - {port: metrics, interval: 15s}
{{- end }}
{{- if ($monitoring.rules).enabled }}
{{- /* The Prometheus Operator names the job after the Service. Each shard so alerts on itself alone. */}}
{{- $release := printf "namespace=%q, job=%q" .Release.Namespace $name }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- merge dict $labels ($monitoring.rules.labels | default dict) | toYaml | nindent 4 }}
spec: {{- .Files.Get "alerts.yaml" | replace "RELEASE" $release | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if ($monitoring.dashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-grafana
  namespace: {{ .Release.Namespace }}
  labels: {{- merge dict $labels ($monitoring.dashboard.labels | default dict) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  apportion.json: | {{- .Files.Get "dashboard.json" | trim | nindent 4 }}
{{- end }}
