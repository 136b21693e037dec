{{- if .Values.ingress.enabled }}
{{- $host := required "Set ingress.host to the name that clients will use." .Values.ingress.host }}
{{- if not (or .Values.ingress.tlsSecret .Values.ingress.externalTls) }}
{{- fail "An Ingress without TLS exposes tokens in clear text. Set ingress.tlsSecret, or set ingress.externalTls to true if TLS terminates elsewhere, such as at a load balancer." }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "kernelyard.metadata" (list . "api") | nindent 2 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "kernelyard.name" . }}-api, port: {name: http}}
{{- end }}
