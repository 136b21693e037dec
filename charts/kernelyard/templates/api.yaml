{{- $api := list . "api" }}
{{- $settings := dict "api_host" "0.0.0.0" "api_port" 8080 "api_metrics_port" 9090 "allowed_origins" .Values.api.allowedOrigins }}
{{- include "kernelyard.deployment" $api }}
      automountServiceAccountToken: false
      containers:
        - name: api
          {{- include "kernelyard.server" $api | nindent 10 }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          env:
            {{- include "kernelyard.env" (append $api $settings) | nindent 12 }}
          # Keep serving until every proxy has removed the terminating pod from its endpoints.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "kernelyard.metadata" $api | nindent 2 }}
  {{- with .Values.api.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.api.service.type }}
  selector: {{- include "kernelyard.selector" $api | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.api.service.port }}, targetPort: http}
