{{- if .Values.holdDrains }}
{{- range include "kernelyard.workspaceNames" . | fromJsonArray }}
---
# Blocks evictions during a drain, so that the operator can warn each session and stop it after `timeouts.drain`.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "kernelyard.name" $ }}-sandboxes
  namespace: {{ quote . }}
  labels: {{- include "kernelyard.labels" (list $ "workspace") | nindent 4 }}
spec:
  # This stands for 100%. For pods without a controller, Kubernetes supports only an integer here.
  minAvailable: 100000
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchExpressions:
      - {key: kernelyard.dev/session-id, operator: Exists}
{{- end }}
{{- end }}
