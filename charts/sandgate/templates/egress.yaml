{{- /* The proxy's StatefulSet is in statefulset.yaml. */ -}}
{{- if .Values.egress.enabled }}
{{- if not .Values.egress.keysSecret }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "sandgate.egressKeysSecret" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
data: {{- include "sandgate.egressKeys" . | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "sandgate.egressName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
spec:
  selector: {{- include "sandgate.egressSelector" . | nindent 4 }}
  ports:
    - {name: proxy, port: 3128, targetPort: proxy}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "sandgate.egressName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "sandgate.egressSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 3128}]
      from:
        {{- range .Values.tenants }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .namespace }}}
        {{- end }}
    # The gateway's replicas search the proxy's audit log here.
    - ports: [{port: 9090}]
      from:
        - podSelector:
            matchLabels: {{- include "sandgate.selector" . | nindent 14 }}
        {{- with .Values.monitoring.scrapers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- else if .Values.egress.credentials }}
{{- fail "egress.credentials needs egress.enabled: true" }}
{{- end }}
