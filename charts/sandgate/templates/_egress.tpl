{{- define "sandgate.egressName" -}}
{{- include "sandgate.name" . | trunc 45 | trimSuffix "-" }}-egress
{{- end -}}

{{/* Another name, so that no Service or NetworkPolicy of the gateway selects the proxy's pods. */}}
{{- define "sandgate.egressSelector" -}}
app.kubernetes.io/name: sandgate-egress
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "sandgate.egressKeysSecret" -}}
{{- .Values.egress.keysSecret | default (printf "%s-keys" (include "sandgate.egressName" .)) -}}
{{- end -}}

{{/* The data of the generated Secret. It is kept in the values, so that every template sees the same authority. */}}
{{- define "sandgate.egressKeys" -}}
{{- if not .Values.egress.generated -}}
{{- $keys := dict -}}
{{- range list "tls.crt" "tls.key" "password-key" -}}
{{- $_ := set $keys . (include "sandgate.keptKey" (list $ (include "sandgate.egressKeysSecret" $) . "set egress.keysSecret")) -}}
{{- end -}}
{{- if not (get $keys "tls.key") -}}
{{- $authority := genCA "Sandgate egress authority" 3650 -}}
{{- $keys = dict "tls.crt" (b64enc $authority.Cert) "tls.key" (b64enc $authority.Key) "password-key" (randBytes 32 | b64enc) -}}
{{- end -}}
{{- $_ := set .Values.egress "generated" $keys -}}
{{- end -}}
{{- toYaml .Values.egress.generated -}}
{{- end -}}

{{/* The authorities that sandboxes trust besides those of their image, as PEM. */}}
{{- define "sandgate.egressAuthorities" -}}
{{- if .Values.egress.keysSecret -}}
{{- required "egress.keysSecret needs egress.authorityCertificate, the PEM text of its tls.crt" .Values.egress.authorityCertificate -}}
{{- else -}}
{{- get (include "sandgate.egressKeys" . | fromYaml) "tls.crt" | b64dec -}}
{{- end }}
{{ .Values.egress.hostAuthorities }}
{{- end -}}

{{/* The `egress` section of the configuration, which the gateway and the proxy share. */}}
{{- define "sandgate.egressSettings" -}}
listen: "[::]:3128"
address: {{ include "sandgate.egressName" . }}.{{ .Release.Namespace }}.svc:3128
passwordKeyFile: /etc/sandgate/egress-password-key
authorityCertFile: /etc/sandgate/egress-authority.crt
authorityKeyFile: /etc/sandgate/egress-authority.key
{{- if .Values.egress.hostAuthorities }}
caFile: /etc/sandgate/egress-host-authorities.crt
{{- end }}
privateAddresses: {{ toJson .Values.egress.privateAddresses }}
clusterRanges: {{ toJson .Values.sandbox.clusterRanges }}
resolve: {{ toJson .Values.egress.resolve }}
credentials:
  {{- range .Values.egress.credentials }}
  - {{ set (omit . "secret") "file" (printf "/etc/sandgate/credentials/%s/%s" .secret.name .secret.key) | toJson }}
  {{- end }}
{{- end -}}

{{/* The sources of the proxy's /etc/sandgate. It has no key of the router or of the gateway's TLS. */}}
{{- define "sandgate.egressFiles" -}}
{{ include "sandgate.sharedFiles" . }}
- secret:
    name: {{ include "sandgate.egressKeysSecret" . | quote }}
    items: [{key: tls.crt, path: egress-authority.crt}, {key: tls.key, path: egress-authority.key}]
{{- $secrets := list }}
{{- range .Values.egress.credentials }}{{ $secrets = append $secrets .secret }}{{ end }}
{{- range uniq $secrets }}
- secret:
    name: {{ quote .name }}
    # One tenant's missing Secret must not stop the proxy for the others.
    optional: true
    items: [{key: {{ quote .key }}, path: {{ printf "credentials/%s/%s" .name .key | quote }}}]
{{- end }}
{{- end -}}

{{/* The one egress rule of a sandbox's NetworkPolicy. */}}
{{- define "sandgate.egressToProxy" -}}
to:
  - namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    podSelector:
      matchLabels: {{- include "sandgate.egressSelector" . | nindent 8 }}
ports: [{protocol: TCP, port: 3128}]
{{- end -}}
