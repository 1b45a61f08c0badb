{{- $labels := merge (include "sandgate.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "sandgate.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/instance: {{ .Release.Name | quote }}}
    matchExpressions: [{key: app.kubernetes.io/name, operator: In, values: [sandgate, sandgate-egress]}]
  podMetricsEndpoints:
    - port: admin
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "sandgate.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sandgate.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (deepCopy $labels) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  sandgate.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
