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
{{- if .Values.service.routerAlias }}
{{- if .Values.tls.secret }}
{{- fail "service.routerAlias cannot be used with tls.secret, because the SDKs' router tunnel never uses TLS" }}
{{- end }}
{{- if and (eq (include "sandgate.routerNamespace" .) .Release.Namespace) (eq .Values.router.service "sandbox-router-svc") }}
{{- fail "service.routerAlias would take the name of the router's own Service: install the gateway in another namespace, and set router.namespace" }}
{{- end }}
---
# The SDKs' router tunnel forwards only to port 8080 of a Service with this name.
apiVersion: v1
kind: Service
metadata:
  name: sandbox-router-svc
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
spec:
  selector: {{- include "sandgate.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: gateway}
{{- end }}
