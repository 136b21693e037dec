{{- if .Values.egress.proxy.enabled }}
{{- $proxy := list . "proxy" }}
{{- $componentValues := .Values.egress.proxy -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "kernelyard.metadata" $proxy | nindent 2 }}
spec:
  replicas: {{ $componentValues.replicas }}
  selector:
    matchLabels: {{- include "kernelyard.selector" $proxy | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kernelyard.labels" $proxy | nindent 8 }}
    spec:
      {{- include "kernelyard.pod" (list . .Values.operator) | nindent 6 }}
      automountServiceAccountToken: false
      volumes: [{name: tmp, emptyDir: {}}]
      containers:
        - name: squid
          {{- include "kernelyard.container" (dict "Values" $componentValues "Chart" .Chart) | nindent 10 }}
          args: ["http://{{ include "kernelyard.name" . }}-canary.{{ .Release.Namespace }}.svc:8084"]
          resources: {{- toYaml $componentValues.resources | nindent 12 }}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
          readinessProbe:
            tcpSocket: {port: 3128}
            periodSeconds: 2
---
apiVersion: v1
kind: Service
metadata: {{- include "kernelyard.metadata" $proxy | nindent 2 }}
spec:
  selector: {{- include "kernelyard.selector" $proxy | nindent 4 }}
  ports: [{name: tcp-proxy, port: 3128}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "kernelyard.metadata" $proxy | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "kernelyard.selector" $proxy | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 3128}]
      from:
        - {{- include "kernelyard.sandboxPeer" . | nindent 10 }}
  egress:
    - {to: {{ toJson .Values.egress.resolver.peers }}, ports: {{ toJson .Values.egress.resolver.ports }}}
    - ports: [{port: 8084}]
      to:
        - {{- include "kernelyard.peer" (list . "operator") | nindent 10 }}
    # Squid's own deny list is longer. This policy blocks these ranges even if Squid is compromised.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 168.63.129.16/32, 169.254.0.0/16, 172.16.0.0/12, 192.0.0.0/24, 192.168.0.0/16, 198.18.0.0/15]
        - ipBlock: {cidr: "2000::/3"}
{{- end }}
