{{/* Short enough for the suffixes that a StatefulSet adds to labels. */}}
{{- define "sandgate.name" -}}
{{- ternary .Release.Name (printf "%s-sandgate" .Release.Name) (contains "sandgate" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects outside the release's namespace, where another release of the same name may have its own. */}}
{{- define "sandgate.uniqueName" -}}
{{- $hash := printf "%s/%s" .Release.Namespace .Release.Name | sha256sum | trunc 6 -}}
{{- printf "%s-%s" (include "sandgate.name" . | trunc 40 | trimSuffix "-") $hash -}}
{{- end -}}

{{- define "sandgate.selector" -}}
app.kubernetes.io/name: sandgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "sandgate.labels" -}}
{{ include "sandgate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "sandgate.signingKeySecret" -}}
{{- .Values.audit.signingKeySecret | default (printf "%s-audit-key" (include "sandgate.name" .)) -}}
{{- end -}}

{{/* agent-sandbox installs its routers in `default` before v1.0, and in `agent-sandbox-system` from v1.0. */}}
{{- define "sandgate.routerNamespace" -}}
{{- $router := .Values.router -}}
{{- if $router.namespace -}}
{{- $router.namespace -}}
{{- else if and (not (lookup "v1" "Service" "default" $router.service)) (lookup "v1" "Service" "agent-sandbox-system" $router.service) -}}
agent-sandbox-system
{{- else -}}
default
{{- end -}}
{{- end -}}

{{/* The two routers have different labels. A guess would select no pod and so protect nothing, without a sign. */}}
{{- define "sandgate.routerLabels" -}}
{{- $router := .Values.router -}}
{{- $namespace := include "sandgate.routerNamespace" . -}}
{{- $labels := $router.podLabels | default (lookup "v1" "Service" $namespace $router.service | dig "spec" "selector" dict) -}}
{{- if not $labels -}}
{{- fail (printf "cannot find the router's pods through the Service %s/%s: install the router, correct router.namespace and router.service, or set router.podLabels" $namespace $router.service) -}}
{{- end -}}
{{- toYaml $labels -}}
{{- end -}}
