{{/* Takes (list $ secret field remedy). A generated key's base64 from an earlier install, or nothing. */}}
{{- define "sandgate.keptKey" -}}
{{- if not (lookup "v1" "Namespace" "" "kube-system") -}}
{{- fail (printf "without a cluster to look in, each render would replace the key in %s: %s, or use --dry-run=server" (index . 1) (index . 3)) -}}
{{- end -}}
{{- lookup "v1" "Secret" (first .).Release.Namespace (index . 1) | dig "data" (index . 2) "" -}}
{{- end -}}
