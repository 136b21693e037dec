{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor }}
{{- range $component, $port := dict "api" "metrics" "operator" "http" }}
---
# This is a separate, headless Service, so that no load balancer or Ingress exposes the metrics.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "kernelyard.name" $ }}-{{ $component }}-metrics
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "kernelyard.labels" (list $ "metrics") | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "kernelyard.selector" (list $ $component) | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: {{ $port }}}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "kernelyard.metadata" (list . "metrics") | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "kernelyard.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    - {port: metrics, interval: {{ $monitoring.interval }}}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "kernelyard.metadata" (list . "alerts") | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
{{- $rules := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- range (first $rules.groups).rules }}
{{- $_ := set . "expr" (replace "$namespace" $.Release.Namespace .expr) }}
{{- $_ := set .labels "namespace" $.Release.Namespace }}
{{- $_ := set .annotations "runbook_url" (print $monitoring.docsUrl .annotations.runbook_url) }}
{{- end }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kernelyard.metadata" (list . "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  kernelyard.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
