{{/* The image and security fields that all of the chart's containers share. */}}
{{- define "kernelyard.container" -}}
{{- with .Values.image -}}
image: {{ .digest | empty | ternary (printf "%s:%s" .repository (.tag | default $.Chart.AppVersion)) (printf "%s@%s" .repository .digest) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The fields that all of the chart's pods share. Takes (list $ VALUES), where VALUES has the scheduling fields to use. */}}
{{- define "kernelyard.pod" -}}
{{- $ := first . -}}
# Service links would set variables such as KERNELYARD_API_PORT, which the servers read as settings.
enableServiceLinks: false
securityContext: {{- toYaml $.Values.podSecurityContext | nindent 2 }}
{{- with $.Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick (last .) "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with $value }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Converts a map of settings to environment variables. $ is escaped as $$, so that the kubelet does not expand $(NAME). */}}
{{- define "kernelyard.settings" -}}
{{- range $name, $value := . }}
- name: KERNELYARD_{{ upper $name }}
  value: {{ kindIs "string" $value | ternary (toString $value) (toJson $value) | replace "$" "$$" | quote }}
{{- end }}
{{- end }}

{{/* A server's environment variables. Takes (list $ COMPONENT SETTINGS). Settings in the chart's values override SETTINGS. */}}
{{- define "kernelyard.env" -}}
{{- $ := first . }}
{{- $componentValues := get $.Values (index . 1) -}}
- name: KERNELYARD_DATABASE_URL
  valueFrom:
    secretKeyRef: {name: {{ quote $.Values.database.existingSecret }}, key: {{ quote $.Values.database.urlKey }}}
- name: KERNELYARD_DATABASE_DIRECT_URL
  valueFrom:
    secretKeyRef: {name: {{ quote $.Values.database.existingSecret }}, key: {{ quote $.Values.database.directUrlKey }}, optional: true}
{{- include "kernelyard.settings" (mergeOverwrite (last .) (include "kernelyard.access" $ | fromJson) (deepCopy $.Values.settings) (deepCopy $componentValues.settings)) }}
{{- with $componentValues.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* A server's PodDisruptionBudget and Deployment. The caller appends the containers. Takes (list $ COMPONENT). */}}
{{- define "kernelyard.deployment" -}}
{{- $ := first . }}
{{- $componentValues := get $.Values (last .) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "kernelyard.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "kernelyard.selector" . | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "kernelyard.metadata" . | nindent 2 }}
spec:
  replicas: {{ $componentValues.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "kernelyard.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "kernelyard.labels" . | fromYaml) $componentValues.podLabels | toYaml | nindent 8 }}
      {{- with $componentValues.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "kernelyard.pod" (list $ $componentValues) | nindent 6 }}
      topologySpreadConstraints:
        {{- with $componentValues.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "kernelyard.selector" . | nindent 14 }}
        {{- end }}
      volumes: {{- prepend $componentValues.volumes (dict "name" "tmp" "emptyDir" dict) | toYaml | nindent 8 }}
{{- end }}

{{/* The container fields that the API and the operator share. Takes (list $ COMPONENT). */}}
{{- define "kernelyard.server" -}}
{{- $componentValues := get (first .).Values (last .) -}}
{{ include "kernelyard.container" (first .) }}
args: [{{ last . }}]
resources: {{- toYaml $componentValues.resources | nindent 2 }}
volumeMounts: {{- prepend $componentValues.volumeMounts (dict "name" "tmp" "mountPath" "/tmp") | toYaml | nindent 2 }}
# The startup probe checks the database, so a rollout with a wrong URL replaces no pod. The readiness probe does not,
# so during a database outage the API's clients get a 503 instead of a connection error.
startupProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 3600
readinessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}

{{/* A Helm hook Job. Takes (list $ COMPONENT EVENTS ARGUMENTS SETTINGS). */}}
{{- define "kernelyard.hook" -}}
{{- $ := first . -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "kernelyard.metadata" (slice . 0 2) | nindent 2 }}
  annotations:
    helm.sh/hook: {{ index . 2 }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-failed
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 1
  activeDeadlineSeconds: 900
  # A Job's pod template is immutable, so a Job from `kubectl apply` must be deleted before the next apply.
  ttlSecondsAfterFinished: 120
  template:
    metadata:
      labels: {{- include "kernelyard.labels" (slice . 0 2) | nindent 8 }}
    spec:
      {{- include "kernelyard.pod" (list $ $.Values.operator) | nindent 6 }}
      serviceAccountName: {{ include "kernelyard.name" $ }}-{{ index . 1 }}
      restartPolicy: Never
      containers:
        - name: {{ index . 1 }}
          {{- include "kernelyard.container" $ | nindent 10 }}
          args: {{ index . 3 | toJson }}
          resources: {{- toYaml $.Values.operator.resources | nindent 12 }}
          {{- with last . }}
          env: {{- include "kernelyard.settings" . | trim | nindent 12 }}
          {{- end }}
{{- end }}
