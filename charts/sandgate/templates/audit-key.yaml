{{- if not .Values.audit.signingKeySecret }}
{{- $name := include "sandgate.signingKeySecret" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
  annotations:
    # The logs that it signed outlive the release.
    helm.sh/resource-policy: keep
data:
  signing-key.pem: {{ include "sandgate.keptKey" (list . $name "signing-key.pem" "set audit.signingKeySecret") | default (genPrivateKey "ed25519" | b64enc) }}
{{- end }}
