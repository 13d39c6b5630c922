{{- $postgresql := include "apportion.postgresql" . }}
{{- if and (gt (int .Values.replicas) 1) (not $postgresql) }}
{{- fail "replicas must be 1 or 0 while the store is SQLite, which lies on one pod's volume. For a standby, set store.postgresql.secretName" }}
{{- end }}
{{- $tag := .Values.image.tag | default .Chart.AppVersion }}
{{- /* The operator learns its rights when it starts, so a change of them must replace the pod. */}}
{{- $routing := include "apportion.routing" . | default "false" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "apportion.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if $postgresql }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  {{- else }}
  # The old pod must let go of the volume before the new one starts.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "apportion.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "apportion.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "kubectl.kubernetes.io/default-container" "operator" "apportion.dev/routing" $routing) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "apportion.name" . }}
      {{- include "apportion.pod" . | nindent 6 }}
      {{- if gt (int .Values.replicas) 1 }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{- include "apportion.selector" . | nindent 12 }}
      {{- end }}
      containers:
      - name: operator
        image: {{ include "apportion.image" (list .Values.image.repository $tag) }}
        {{- include "apportion.container" . | nindent 8 }}
        args:
        - run
        - --listen=$(POD_IP):8080
        - --retention={{ .Values.store.retention }}
        {{- with include "apportion.maxStoreSize" . }}
        - --max-store-size={{ . }}
        {{- end }}
        - --namespace={{ .Release.Namespace }}
        - --lease={{ include "apportion.name" . }}
        {{- with .Values.poolSelector }}
        - {{ printf "--pool-selector=%s" . | quote }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: 8080}
        startupProbe:
          httpGet: {path: /healthz, port: metrics}
          periodSeconds: 2
          failureThreshold: 150
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 5
          timeoutSeconds: 5
        resources: {{- toYaml .Values.resources | nindent 10 }}
      {{- if and .Values.trainer.enabled (not $postgresql) }}
      - {{- include "apportion.trainer" . | nindent 8 }}
        - --every={{ .Values.trainer.every }}
      {{- end }}
      volumes:
      {{- if not $postgresql }}
      - name: store
        {{- if .Values.store.persistence.enabled }}
        persistentVolumeClaim:
          claimName: {{ .Values.store.persistence.existingClaim | default (include "apportion.name" .) | quote }}
        {{- else }}
        emptyDir: {}
        {{- end }}
      {{- end }}
      - name: scratch
        emptyDir: {}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "apportion.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "apportion.selector" . | nindent 6 }}
{{- end }}
