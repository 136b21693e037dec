{{/* The prefix of every resource name. */}}
{{- define "kernelyard.name" -}}
{{- contains "kernelyard" .Release.Name | ternary .Release.Name (printf "%s-kernelyard" .Release.Name) | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{/* The name prefix outside the release's namespace. It includes the namespace, so releases with the same name do not collide. */}}
{{- define "kernelyard.clusterName" -}}
{{ include "kernelyard.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{/* The selector, labels and metadata templates take (list $ COMPONENT). */}}
{{- define "kernelyard.selector" -}}
app.kubernetes.io/name: kernelyard
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "kernelyard.labels" -}}
{{ include "kernelyard.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "kernelyard.metadata" -}}
name: {{ include "kernelyard.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "kernelyard.labels" . | nindent 2 }}
{{- end }}

{{/* The workspaces as JSON. Use this instead of .Values.workspaces, which may be empty or contain nulls. */}}
{{- define "kernelyard.workspaces" -}}
{{- $workspaces := dict }}
{{- range $name, $workspace := .Values.workspaces | default (dict "notebooks" dict) }}
{{- if eq $name $.Release.Namespace }}
{{- fail (printf "Workspace %q is the release's namespace, so its profiles could mount the platform's Secrets. Install into another namespace." $name) }}
{{- end }}
{{- $_ := set $workspaces $name ($workspace | default dict) }}
{{- end }}
{{- toJson $workspaces }}
{{- end }}

{{- define "kernelyard.workspaceNames" -}}
{{ include "kernelyard.workspaces" . | fromJson | keys | sortAlpha | toJson }}
{{- end }}

{{/* Profile specs as JSON, by workspace and name. */}}
{{- define "kernelyard.profiles" -}}
{{- $profiles := dict }}
{{- range $namespace, $workspace := include "kernelyard.workspaces" . | fromJson }}
{{- $specs := dict }}
{{- range $name, $spec := mergeOverwrite (deepCopy ($.Values.profiles | default dict)) ($workspace.profiles | default dict) }}
{{- if and (kindIs "map" $spec) (or (get ($spec | default dict) "image") $.Values.runtimeImage) }}
{{- $_ := set $specs $name (mergeOverwrite (dict "image" $.Values.runtimeImage) $spec) }}
{{- end }}
{{- end }}
{{- $_ := set $profiles $namespace $specs }}
{{- end }}
{{- toJson $profiles }}
{{- end }}
