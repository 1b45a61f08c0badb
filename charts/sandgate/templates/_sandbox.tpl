{{/* Takes (list $ tenant). The tenant's sandbox settings, or nothing when it gets no template from the chart. */}}
{{- define "sandgate.sandbox" -}}
{{- $root := first . -}}
{{- $tenant := last . -}}
{{- $sandbox := mergeOverwrite (deepCopy $root.Values.sandbox) ($tenant.sandbox | default dict) -}}
{{- if and $tenant.sandbox (or $tenant.template $tenant.warmPool (not $sandbox.image)) -}}
{{- fail (printf "tenant %s: its sandbox settings need a sandbox image, and no template or warmPool of its own" $tenant.name) -}}
{{- end -}}
{{- if and $sandbox.image (not $tenant.template) (not $tenant.warmPool) -}}
{{- toYaml $sandbox -}}
{{- end -}}
{{- end -}}

{{- define "sandgate.sandboxApi" -}}
{{- if .Capabilities.APIVersions.Has "extensions.agents.x-k8s.io/v1beta1" -}}
v1beta1
{{- else if .Capabilities.APIVersions.Has "extensions.agents.x-k8s.io/v1alpha1" -}}
v1alpha1
{{- else -}}
{{- fail "the cluster does not serve extensions.agents.x-k8s.io: install agent-sandbox with its extensions first (for `helm template`, pass --api-versions extensions.agents.x-k8s.io/v1beta1)" -}}
{{- end -}}
{{- end -}}

{{/* The entries of protected-paths' `readOnly` that a mount can back, with its default, as a JSON list. */}}
{{- define "sandgate.readOnly" -}}
{{- $entries := dict "protected-paths" (dict "name" "protected-paths") -}}
{{- range include "sandgate.policies" . | fromJsonArray -}}{{- $_ := set $entries .name . -}}{{- end -}}
{{- $paths := list -}}
{{- range $entry := $entries -}}
{{- if and (eq (.module | default .name) "protected-paths") (eq (.mode | default "enforce") "enforce") -}}
{{- if not (kindIs "slice" (dig "settings" "readOnly" list $entry)) -}}
{{- fail (printf "policy %s: readOnly must be a list, such as [vendor]" .name) -}}
{{- end -}}
{{- $defaults := ternary (list ".cognition") list (dig "settings" "defaults" true $entry) -}}
{{- range concat $defaults (dig "settings" "readOnly" list $entry) -}}
{{- if not (regexMatch "[*?\\[{]" .) -}}{{- $paths = append $paths . -}}{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- toJson $paths -}}
{{- end -}}

{{/* Takes (list $ workspace home extraMounts). A sandbox's volumeMounts, each after the one that it lies in. */}}
{{- define "sandgate.sandboxMounts" -}}
{{- $workspace := index . 1 -}}
{{- $home := index . 2 -}}
{{- $mounts := dict -}}
{{- range $name, $path := dict "tmp" "/tmp" "home" $home "tool-results" "/large_tool_results" "history" "/conversation_history" "workspace" $workspace -}}
{{- $_ := set $mounts $path (dict "name" $name "mountPath" $path) -}}
{{- end -}}
{{- range index . 3 -}}
{{- $_ := set $mounts (clean .mountPath) (deepCopy .) -}}
{{- end -}}

{{- range include "sandgate.readOnly" (first .) | fromJsonArray -}}
  {{- $path := ternary . (printf "%s/%s" $workspace .) (isAbs .) -}}
  {{- if regexMatch "^~(/|$)" . -}}{{- $path = printf "%s/%s" $home (trimPrefix "~" .) -}}{{- end -}}
  {{- $path = clean $path -}}
  {{- /* A mount point cannot be renamed, so with each writable parent made one, nothing can move the path aside. */ -}}
  {{- $at := "" -}}
  {{- $outer := dict "readOnly" true -}}
  {{- range $part := splitList "/" $path | compact -}}
    {{- $at = printf "%s/%s" $at $part -}}
    {{- if and (not (hasKey $mounts $at)) (not $outer.readOnly) -}}
      {{- $subPath := list $outer.subPath $part | compact | join "/" -}}
      {{- $_ := set $mounts $at (dict "name" $outer.name "mountPath" $at "subPath" $subPath) -}}
    {{- end -}}
    {{- $outer = get $mounts $at | default $outer -}}
  {{- end -}}
  {{- range $at, $mount := $mounts -}}
    {{- if hasPrefix (printf "%s/" (trimSuffix "/" $path)) (printf "%s/" $at) -}}{{- $_ := set $mount "readOnly" true -}}{{- end -}}
  {{- end -}}
{{- end -}}

{{- $sorted := list -}}
{{- range $mounts -}}{{- $sorted = append $sorted . -}}{{- end -}}
{{- toYaml $sorted -}}
{{- end -}}
