{{- if gt (int .Values.replicas) 1 }}
{{- fail "replicas must be 1 or 0: the store is SQLite, which has one writer, and two operators would hand out the same capacity twice" }}
{{- end }}
{{- $tag := .Values.image.tag | default .Chart.AppVersion }}
{{- /* The operator learns its rights when it starts, so a change of them must replace the pod. */}}
{{- $routing := (.Values.routing).enabled | default false | toString }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "apportion.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # The old pod must let go of the store, and stop deciding, before the new one starts.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "apportion.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "apportion.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "kubectl.kubernetes.io/default-container" "operator" "apportion.dev/routing" $routing) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "apportion.name" . }}
      # A Service named apportion would otherwise fill the environment with APPORTION_* variables.
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
      - name: operator
        image: {{ include "apportion.image" (list .Values.image.repository $tag) }}
        {{- include "apportion.container" . | nindent 8 }}
        args:
        - run
        - --listen=$(POD_IP):8080
        - --retention={{ .Values.store.retention }}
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
      {{- with .Values.trainer }}
      {{- if .enabled }}
      - name: trainer
        image: {{ include "apportion.image" (list .image.repository (.image.tag | default $tag)) }}
        {{- include "apportion.container" $ | nindent 8 }}
        args:
        - train
        - --every={{ .every }}
        - --learner={{ .learner }}
        {{- with .minHistory }}
        - --min-history={{ . }}
        {{- end }}
        resources: {{- toYaml .resources | nindent 10 }}
      {{- end }}
      {{- end }}
      volumes:
      - name: store
        {{- if .Values.store.persistence.enabled }}
        persistentVolumeClaim:
          claimName: {{ .Values.store.persistence.existingClaim | default (include "apportion.name" .) | quote }}
        {{- else }}
        emptyDir: {}
        {{- end }}
      - name: scratch
        emptyDir: {}
