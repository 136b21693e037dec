{{/* A Role, bound to a component's ServiceAccount. Takes (list $ COMPONENT NAMESPACE RULES), where RULES is YAML text. */}}
{{- define "kernelyard.role" -}}
{{- $ := first . }}
{{- $name := printf "%s-%s" (include "kernelyard.clusterName" $) (index . 1) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ index . 2 | quote }}
  labels: {{- include "kernelyard.labels" (slice . 0 2) | nindent 4 }}
rules: {{- last . | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ index . 2 | quote }}
  labels: {{- include "kernelyard.labels" (slice . 0 2) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {{ include "kernelyard.subject" (slice . 0 2) }}
{{- end }}

{{/* A component's ServiceAccount as an RBAC subject. Takes (list $ COMPONENT). */}}
{{- define "kernelyard.subject" -}}
{kind: ServiceAccount, name: {{ include "kernelyard.name" (first .) }}-{{ last . }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}
