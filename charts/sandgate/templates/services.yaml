{{- if and (ne .Values.service.type "ClusterIP") (not .Values.tls.secret) }}
{{- fail (printf "a %s Service would carry credentials in clear text outside the cluster: set tls.secret, or keep ClusterIP behind an Ingress that ends TLS" .Values.service.type) }}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "sandgate.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "sandgate.selector" . | nindent 4 }}
  ports:
    - name: {{ ternary "http" "https" (empty .Values.tls.secret) }}
      port: {{ .Values.service.port }}
      targetPort: gateway
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "sandgate.name" . }}-admin
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A replica that is not ready has the metrics that say why.
  publishNotReadyAddresses: true
  selector: {{- include "sandgate.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 9090, targetPort: admin}
