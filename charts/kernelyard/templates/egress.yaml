{{/* The operator's settings for egress, as JSON. */}}
{{- define "kernelyard.egressSettings" -}}
{{- $name := include "kernelyard.name" . }}
{{- $egress := .Values.egress }}
{{- $settings := dict "platform_namespace" .Release.Namespace "closed_cidrs" $egress.closedCidrs }}
{{- $_ := merge $settings (dict "canary_host" (printf "%s-canary.%s.svc" $name .Release.Namespace) "canary_port" 8082 "canary_control_port" 8083) }}
{{- $_ := set $settings "operator_peers" (list (include "kernelyard.peer" (list . "operator") | fromYaml)) }}
{{- $_ := merge $settings (dict "resolver_peers" $egress.resolver.peers "resolver_ports" $egress.resolver.ports) }}
{{- if $egress.proxy.enabled }}
{{- $_ := merge $settings (dict "proxy_host" (printf "%s-proxy.%s.svc" $name .Release.Namespace) "proxy_rules_port" 8084) }}
{{- $_ := set $settings "proxy_peers" (list (include "kernelyard.peer" (list . "proxy") | fromYaml)) }}
{{- end }}
{{- toJson $settings }}
{{- end }}

{{/* A component as a NetworkPolicy peer. Takes (list $ COMPONENT). */}}
{{- define "kernelyard.peer" -}}
namespaceSelector:
  matchLabels: {kubernetes.io/metadata.name: {{ (first .).Release.Namespace | quote }}}
podSelector:
  matchLabels: {{- include "kernelyard.selector" . | nindent 4 }}
{{- end }}

{{- define "kernelyard.sandboxPeer" -}}
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ include "kernelyard.workspaceNames" . }}}
podSelector:
  matchExpressions: [{key: kernelyard.dev/sandbox, operator: Exists}]
{{- end }}

{{- $operator := list . "operator" -}}
apiVersion: v1
kind: Service
metadata: {{- include "kernelyard.metadata" (list . "canary") | nindent 2 }}
spec:
  selector: {{- include "kernelyard.selector" $operator | nindent 4 }}
  ports:
    - {name: tcp-canary, port: 8082}
    - {name: tcp-control, port: 8083}
    - {name: proxy-rules, port: 8084}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "kernelyard.metadata" $operator | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "kernelyard.selector" $operator | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Port 8081 serves metrics and the API's relay, in plain HTTP. The kubelet's probes are exempt from NetworkPolicy.
    - ports: [{port: 8081}]
      from:
        - {{- include "kernelyard.peer" (list . "api") | nindent 10 }}
        {{- range .Values.monitoring.scrapers }}
        - {{ toJson . }}
        {{- end }}
    # The canary and control ports accept any source, so that only a sandbox's own egress policy can block the canary.
    - ports: [{port: 8082}, {port: 8083}]
    - ports: [{port: 8084}]
      from:
        - {{- include "kernelyard.peer" (list . "proxy") | nindent 10 }}
