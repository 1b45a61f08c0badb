{{- range $tenant := .Values.tenants }}
{{- with include "sandgate.sandbox" (list $ $tenant) | fromYaml }}
{{- $api := include "sandgate.sandboxApi" $ }}
{{- $workspace := $tenant.workspace | default "/workspace" | clean }}
{{- $home := $tenant.home | default "/home/sandbox" | clean }}
{{- $port := $tenant.port | default 8888 }}
---
apiVersion: extensions.agents.x-k8s.io/{{ $api }}
kind: SandboxTemplate
metadata:
  name: {{ include "sandgate.uniqueName" $ }}
  namespace: {{ $tenant.namespace | quote }}
  labels: {{- include "sandgate.labels" $ | nindent 4 }}
spec:
  {{- if eq $api "v1beta1" }}
  # Routing by name needs one. v1alpha1 always makes it.
  service: true
  {{- end }}
  # This replaces the controller's default policy, which allows the internet. A second policy could only add to that.
  networkPolicyManagement: Managed
  networkPolicy:
    ingress:
      - from:
          - namespaceSelector:
              matchLabels: {kubernetes.io/metadata.name: {{ $.Values.router.namespace | quote }}}
            podSelector:
              matchLabels: {{- include "sandgate.routerLabels" $ | nindent 16 }}
    {{- $public := ternary list ($.Files.Get "files/public-egress.yaml" | fromYamlArray) .denyEgress }}
    egress: {{- concat $public .allowEgress | default list | toYaml | nindent 6 }}
  podTemplate:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- range $key, $value := pick . "runtimeClassName" "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: {{ int64 .runAsUser }}
        runAsGroup: {{ int64 .runAsUser }}
        fsGroup: {{ int64 .runAsUser }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sandbox
          image: {{ .image | quote }}
          ports:
            - containerPort: {{ $port }}
          # Not HTTP: some runtimes answer nothing while a command runs.
          readinessProbe:
            tcpSocket: {port: {{ $port }}}
            periodSeconds: 1
            failureThreshold: 10
          env:
            - {name: HOME, value: {{ $home | quote }}}
            - {name: SANDBOX_BASE_DIR, value: {{ $workspace | quote }}}
            - {name: COGNITION_WORKSPACE_ROOT, value: {{ $workspace | quote }}}
            {{- with .env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          resources: {{- toYaml .resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: {{- include "sandgate.sandboxMounts" (list $ $workspace $home .volumeMounts) | nindent 12 }}
      volumes:
        - {name: workspace, emptyDir: {sizeLimit: {{ .workspaceSize | quote }}}}
        {{- $scratchSize := .scratchSize }}
        {{- range list "home" "tmp" "tool-results" "history" }}
        - {name: {{ . }}, emptyDir: {sizeLimit: {{ $scratchSize | quote }}}}
        {{- end }}
        {{- with .volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: extensions.agents.x-k8s.io/{{ $api }}
kind: SandboxWarmPool
metadata:
  name: {{ include "sandgate.uniqueName" $ }}
  namespace: {{ $tenant.namespace | quote }}
  labels: {{- include "sandgate.labels" $ | nindent 4 }}
spec:
  replicas: {{ int .warm }}
  sandboxTemplateRef:
    name: {{ include "sandgate.uniqueName" $ }}
  {{- if eq $api "v1beta1" }}
  # Otherwise sandboxes that are already warm would lack a newly protected path's mount.
  updateStrategy: {type: Recreate}
  {{- end }}
{{- end }}
{{- end }}
