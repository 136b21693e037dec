{{- define "kernelyard.workspaceRules" }}
- apiGroups: [kernelyard.dev]
  resources: [runtimeprofiles]
  verbs: [get, list, watch]
- apiGroups: [kernelyard.dev]
  resources: [runtimesessions, executions]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [kernelyard.dev]
  resources: [runtimeprofiles/status, runtimesessions/status, executions/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods, persistentvolumeclaims]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [create, list]
# The watermark Lease, which the operator uses to detect a database that was restored from a backup.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [kernelyard-watermark]
  verbs: [get, patch]
{{- end }}

{{- define "kernelyard.platformRules" }}
# For discovering the platform's own addresses, which are excluded from egress rules.
- apiGroups: [""]
  resources: [pods, services]
  verbs: [list, watch]
{{- if not .Values.sandboxKey.existingSecret }}
# A server-side apply request includes the object's name, so resourceNames can restrict `create` to one Secret.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "kernelyard.name" . }}-sandbox-key]
  verbs: [create, patch]
{{- end }}
{{- end }}

{{- $operator := list . "operator" }}
{{- $name := printf "%s-operator" (include "kernelyard.clusterName" .) -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "kernelyard.metadata" $operator | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "kernelyard.labels" $operator | nindent 4 }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [runtimeprofiles.kernelyard.dev, runtimesessions.kernelyard.dev, executions.kernelyard.dev]
    verbs: [get]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # These resources and the Nodes contain the cluster addresses that are excluded from egress rules.
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: {{ include "kernelyard.workspaceNames" . }}
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "kernelyard.labels" $operator | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {{ include "kernelyard.subject" $operator }}
{{- range include "kernelyard.workspaceNames" . | fromJsonArray }}
{{ include "kernelyard.role" (list $ "operator" . (include "kernelyard.workspaceRules" $)) }}
{{- end }}
{{ include "kernelyard.role" (list . "operator" .Release.Namespace (include "kernelyard.platformRules" .)) }}
