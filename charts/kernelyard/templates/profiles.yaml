{{- /* Helm cannot install a custom resource in the same pass as its CRD, so a Job applies the profiles. */}}
{{- define "kernelyard.profileRules" }}
- apiGroups: [kernelyard.dev]
  resources: [runtimeprofiles]
  verbs: [get, list, create, patch, delete]
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "kernelyard.metadata" (list . "profiles") | nindent 2 }}
{{- range include "kernelyard.workspaceNames" . | fromJsonArray }}
{{ include "kernelyard.role" (list $ "profiles" . (include "kernelyard.profileRules" $)) }}
{{- end }}
---
{{ include "kernelyard.hook" (list . "profiles" "post-install,post-upgrade,post-rollback" (list "hook" "profiles") (dict "profiles" (include "kernelyard.profiles" .))) }}
