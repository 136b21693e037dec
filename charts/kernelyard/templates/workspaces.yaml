{{- range $name, $workspace := include "kernelyard.workspaces" . | fromJson }}
{{- if dig "createNamespace" true $workspace }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "kernelyard.labels" (list $ "workspace") | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
  annotations:
    # Deleting the namespace would delete the sessions' volumes.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
{{- end }}
{{- end }}
