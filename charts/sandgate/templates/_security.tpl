{{/* Not empty on OpenShift. */}}
{{- define "sandgate.onOpenShift" -}}
{{- $detected := .Capabilities.APIVersions.Has "security.openshift.io/v1" -}}
{{- if ternary .Values.openShift $detected (kindIs "bool" .Values.openShift) }}true{{ end -}}
{{- end -}}

{{/* Takes (list $ user). OpenShift assigns the user and groups from the namespace's range, and refuses any other. */}}
{{- define "sandgate.podSecurity" -}}
runAsNonRoot: true
seccompProfile: {type: RuntimeDefault}
{{- if not (include "sandgate.onOpenShift" (first .)) }}
runAsUser: {{ int64 (last .) }}
runAsGroup: {{ int64 (last .) }}
fsGroup: {{ int64 (last .) }}
{{- end }}
{{- end -}}

{{- define "sandgate.containerSecurity" -}}
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
{{- end -}}
