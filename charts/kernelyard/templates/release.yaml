{{- /* Deleting a namespace deletes the operator's Role in it, and uninstalling deletes the operator. In both cases
finalizers must still be removed. A separate RoleBinding grants those permissions, and its own finalizer keeps it until then. */}}
{{- $name := printf "%s-release" (include "kernelyard.clusterName" .) }}
{{- $prefix := include "kernelyard.name" . }}
{{- $uninstall := list . "uninstall" }}
{{- $workspaces := include "kernelyard.workspaceNames" . | fromJsonArray }}
{{- define "kernelyard.uninstallMetadata" }}
{{- include "kernelyard.metadata" . }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
# This ClusterRole is bound only by RoleBindings in the workspaces, never by a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "kernelyard.labels" $uninstall | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
rules:
  - apiGroups: [kernelyard.dev]
    resources: [runtimesessions, executions]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    resourceNames: [{{ $name }}]
    verbs: [get, patch, delete]
{{- range $workspaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote . }}
  labels: {{- include "kernelyard.labels" $uninstall | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
  finalizers: [kernelyard.dev/release]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {{ include "kernelyard.subject" (list $ "operator") }}
  - {{ include "kernelyard.subject" $uninstall }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "kernelyard.uninstallMetadata" $uninstall | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "kernelyard.uninstallMetadata" $uninstall | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ $prefix }}-operator], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "kernelyard.uninstallMetadata" $uninstall | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $prefix }}-uninstall}
subjects:
  - {{ include "kernelyard.subject" $uninstall }}
---
{{- $selector := include "kernelyard.selector" (list . "operator") | replace ": " "=" | replace "\"" "" | replace "\n" "," }}
{{- $options := list "--namespace" .Release.Namespace "--deployment" (printf "%s-operator" $prefix) "--selector" $selector "--binding" $name }}
{{- $keep := ternary (list "--keep-sandboxes") list .Values.uninstall.keepSandboxes }}
{{ include "kernelyard.hook" (list . "uninstall" "post-delete" (concat (list "hook" "uninstall") $options $keep $workspaces) dict) }}
