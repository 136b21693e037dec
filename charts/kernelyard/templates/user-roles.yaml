{{- $read := list "get" "list" "watch" }}
{{- $write := concat $read (list "create" "update" "patch" "delete" "deletecollection") }}
{{- /* Only `view` is aggregated into a built-in role, because Executions contain code and output, and creating one
runs code in any user's session. */}}
{{- $roles := dict
  "view" (dict "runtimesessions" $read "runtimeprofiles" $read)
  "execution-reader" (dict "executions" $read)
  "workspace-admin" (dict "runtimesessions" $write "executions" $write "runtimeprofiles" $read)
  "profile-editor" (dict "runtimeprofiles" $write) }}
{{- range $name, $rules := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kernelyard-{{ $name }}
  labels:
    {{- include "kernelyard.labels" (list $ "users") | nindent 4 }}
    {{- if eq $name "view" }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  {{- range $resource, $verbs := $rules }}
  - {apiGroups: [kernelyard.dev], resources: [{{ $resource }}], verbs: {{ toJson $verbs }}}
  {{- end }}
  # For `kubectl describe`.
  - {apiGroups: [""], resources: [events], verbs: {{ toJson $read }}}
{{- end }}
